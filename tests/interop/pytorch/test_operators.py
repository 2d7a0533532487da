import pytest

from tests.interop.pytorch.cases import GROUPS, disagreements, imported


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("group", [name for name in GROUPS if name != "composed"])
def test_results_and_gradients_are_pytorchs_at_another_batch_size(group):
    assert disagreements(GROUPS[group], imported) == []
