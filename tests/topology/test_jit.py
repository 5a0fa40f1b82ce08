import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tu_transforms

KERNEL = """
from tu_transforms.topology.jit import jit

@jit
def double(x):
    return 2 * x
"""
RUN = "from tu_transforms.topology.probe import double; print(double(21), len(double.dispatcher.stats.cache_hits))"


@pytest.fixture
def install(tmp_path):
    """A copy of the topology folder, with one tiny kernel added."""
    folder = tmp_path / "tu_transforms" / "topology"
    source = Path(tu_transforms.__file__).parent / "topology"
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("__pycache__"))
    (folder.parent / "__init__.py").touch()
    (folder / "probe.py").write_text(KERNEL)
    return folder


def make_read_only(install):
    # Permissions do not stop root, but a file in the place of the cache folder does.
    (install / "__pycache__").touch()


def run(install, home, script=RUN):
    """The kernel's answer in a new process, and whether it came from the cache."""
    env = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=install.parents[1], env=env | {"HOME": str(home)}, capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")
    return tuple(map(int, result.stdout.split()))


def test_a_read_only_install_caches_in_the_home_until_a_source_changes(install, tmp_path):
    make_read_only(install)
    assert run(install, tmp_path) == (42, 0)
    assert run(install, tmp_path) == (42, 1)
    (install / "simd.py").write_text("")
    assert run(install, tmp_path) == (42, 0)


def test_a_cached_kernel_loads_without_the_library_of_the_compiler(install, tmp_path):
    script = f"{RUN}; import sys; print(int('numba.np.arraymath' in sys.modules))"
    assert run(install, tmp_path, script) == (42, 0, 1)
    assert run(install, tmp_path, script) == (42, 1, 0)


def test_kernels_run_with_nowhere_to_write(install):
    make_read_only(install)
    assert run(install, home=os.devnull) == (42, 0)
