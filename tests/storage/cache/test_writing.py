from robustgate.storage.cache.writing import is_intact, sign_folder, with_receipt
from tests.support import write


def test_a_file_is_intact_only_as_it_was_written(tmp_path):
    path = tmp_path / "photo.jpg"
    assert not is_intact(path)
    assert not is_intact(write(path, "by someone else"))
    with with_receipt(path) as partial:
        partial.write_text("pixels")
    assert is_intact(path)
    assert not is_intact(write(path, "pixelz"))


def test_a_folder_is_intact_only_with_all_its_files(tmp_path):
    code = write(tmp_path / "twin/net.py", "code")
    assert not is_intact(tmp_path)
    sign_folder(tmp_path)
    write(tmp_path / "twin/__pycache__/net.pyc", "bytecode")
    assert is_intact(tmp_path)
    write(code, "coda")
    assert not is_intact(tmp_path)
    code.unlink()
    assert not is_intact(tmp_path)
