"""mypy on the package, which needs the stubs that the build has written, and on users' programs."""

from pathlib import Path

import pytest
import tutti
from mypy import api

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def mypy(tmp_path_factory):
    options = ["--config-file", ROOT / "mypy.ini", "--cache-dir", tmp_path_factory.mktemp("mypy")]
    return lambda *paths: api.run(list(map(str, [*options, *paths])))[0]


def test_the_package_and_the_examples_are_sound(mypy):
    printed = mypy(Path(tutti.__file__).parent, ROOT / "python/examples")
    assert printed.startswith("Success"), printed


def test_a_users_mistakes_are_found(mypy, tmp_path):
    (tmp_path / "user.py").write_text("""import numpy as np, tutti as tt
with tt.fork(workers=2) as team:
    w = tt.shared("w", np.zeros(3))
    step = team.function([], (w[1:] @ w[:-1], "max"), {w: w - 0.1 * tt.grad(w.sum(), w)})
    total: float = team.get(w).sum() + team.get([w])[0].sum() + team.size
    team.all_reduce(w, "mean")
    tt.nn.linear(w, w, 3)
    team.get(w + 1, rnak=0)
""")
    printed = mypy(tmp_path / "user.py")
    assert {line.split(":")[1] for line in printed.splitlines() if ": error" in line} == set(
        "678"
    ), printed
