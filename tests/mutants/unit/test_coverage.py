"""No MUST is left without a mutant."""

from conformance.mutants.catalog import REQUIREMENTS, load_mutants


def test_every_must_has_a_mutant():
    musts = {each.id for each in REQUIREMENTS.values() if each.is_must}
    assert sorted(musts - {mutant.requirement for mutant in load_mutants().values()}) == []
