import pytest

from pullback.backends import launchers
from pullback.core.primitive import Primitive
from pullback.ir.failures import Unsupported


@pytest.mark.parametrize("name", launchers.LAUNCHERS)
def test_every_row_names_a_function_that_exists(name):
    for kind in launchers.LAUNCHERS[name]:
        assert callable(launchers.find(name, kind))


def test_a_misspelt_launcher_fails_when_its_primitive_is_made():
    class Misspelt(Primitive):
        kernel = "gemm.matmull"

    with pytest.raises(LookupError, match=r"no launcher named 'gemm\.matmull'"):
        Misspelt("misspelt", register=False)


def test_only_a_row_can_say_that_a_device_has_no_kernel(monkeypatch):
    monkeypatch.setitem(launchers.LAUNCHERS, "gemm.absent", launchers.CPU_ONLY)
    with pytest.raises(Unsupported):
        launchers.find("gemm.absent", "cuda")
    with pytest.raises(AttributeError, match="absent"):
        launchers.find("gemm.absent", "cpu")
