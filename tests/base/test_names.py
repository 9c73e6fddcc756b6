from inspector.base.names import Names


def test_a_repeat_is_numbered_past_what_is_taken():
    names = Names(["n#3"], separator="#")
    assert [names.fresh(name) for name in ("n", "n", "n", "n#2", "")] == ["n", "n#2", "n#4", "n#2#2", "#2"]
    assert "n#4" in names
    assert "n#5" not in names
