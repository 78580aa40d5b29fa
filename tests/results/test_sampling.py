from collections import Counter

from robustgate.evaluation.suites import plan_suite
from robustgate.results.results import Results
from robustgate.spec.conditions import Extent
from robustgate.spec.rotation import conditions_for
from tests.support import make_results

PHOTOS = [f"{number}.jpg" for number in range(600)]


def sample(metric, *, seed=0, groups=None, **options):
    results = make_results({"clean": [1] * len(PHOTOS)})
    listed = {"photos": tuple((photo, "red") for photo in PHOTOS), "groups": groups or {}}
    data = results.provenance.data.model_copy(update=listed)
    update = {"families": plan_suite("pr"), "data": data, "seed": seed}
    results = Results(results.predictions, results.provenance.model_copy(update=update))
    return results.samples.of(metric, results.catalogue[metric], **options)


def cells(own, images=600, per_image=None):
    extent = Extent(images=images, per_image=per_image or own.depths[0])
    return [(photo, condition.name) for photo, condition in own.cells(extent)]


def test_a_mean_starts_with_the_suites_own_cells():
    plan = plan_suite("pr")[1]
    suite = {(p, c.name) for at, p in enumerate(PHOTOS) for c in conditions_for(plan, at, 0)}
    mean = sample("corruption/top1")
    assert set(cells(mean)) == set(cells(sample("corruption/top1", as_in_suite=True))) == suite
    assert mean.depths == (5, 15, 45)
    assert set(cells(mean, per_image=15)) > suite


def test_one_corruption_takes_each_photo_once_and_first_those_that_the_mean_needs():
    fog = cells(sample("corruption/fog/top1"))
    assert sorted(photo for photo, _ in fog) == sorted(PHOTOS)
    assert set(fog[:100]) <= set(cells(sample("corruption/top1")))
    assert all(90 < count < 150 for count in Counter(name for _, name in fog).values())
    assert (
        fog == cells(sample("corruption/fog/top1")) != cells(sample("corruption/fog/top1", seed=1))
    )


def test_a_worst_case_gives_each_photo_every_condition():
    worst = sample("system/worst/top1")
    assert (len(cells(worst, 10)), worst.depths) == (140, (1,))


def test_a_group_is_taken_whole():
    own = sample("clean/top1", groups={photo: f"{int(photo[:-4]) % 30}.jpg" for photo in PHOTOS})
    assert own.first(25).images == 40
    assert len({int(photo[:-4]) % 30 for photo in own.photos[:40]}) == 2
