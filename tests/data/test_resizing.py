from robustgate.data.resizing import RESIZERS


def test_the_eleven_resizers_all_differ(sample_photos):
    resized = [resize(sample_photos[0], 100, 150) for resize in RESIZERS.values()]
    assert {image.shape for image in resized} == {(100, 150, 3)}
    assert len({image.tobytes() for image in resized}) == 11
