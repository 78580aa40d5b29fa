import sys

from tests.support import edit, refused, write
from tests.training.support import trained

LATE = """
class Late(nn.Module):
    def forward(self, logits):
        import scale
        return scale.VALUE * logits

def scaled():
    return nn.Sequential(linear(), Late())
"""


def test_a_run_keeps_and_depends_on_the_modules_that_its_factory_loaded(workshop):
    write(workshop / "nets.py", (workshop / "nets.py").read_text() + LATE)
    write(workshop / "scale.py", "VALUE = 1")
    edit(workshop / "net.yaml", "nets:net", "nets:scaled")
    folder = trained("first", epochs=1)
    assert {path.name for path in folder.glob("*.py")} == {"nets.py", "scale.py"}
    assert not {"nets", "scale"} & sys.modules.keys()
    write(workshop / "unused.py", "")
    trained("first", epochs=1)
    write(workshop / "scale.py", "VALUE = 2")
    with refused("other code"):
        trained("first", epochs=1)
