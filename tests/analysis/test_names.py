import pytest

from peterlite._analysis.names import names_read


@pytest.mark.parametrize(
    ("code", "read"),
    [
        ("a = b\nc = a", "b"),
        ("a = a + 1", "a"),
        ("a += 1", "a"),
        ("a: int\na", "a"),
        ("(a := b) + a", "b"),
        ("a[i] = 1", "a i"),
        ("del a", "a"),
        ("import os.path, re as r\nos, r", ""),
        ("if c:\n  a = 1\na", "c a"),
        ("if c:\n  a = 1\nelse:\n  a = 2\na", "c"),
        ("for i in xs:\n  a = i\ni", "xs i"),
        ("try:\n  a = f()\nexcept E as e:\n  a = e\na", "f E"),
        ("with f() as a:\n  a", "f"),
        ("def f(x, y=d):\n  z = x\n  return z + g\nf(x)", "d g x"),
        ("(lambda x: x + y)(1)", "y"),
        ("[x + y for x in xs if x]", "xs y"),
        ("{k: v for k, v in d}", "d"),
        ("class A(B):\n  n = 1\nA, n", "B n"),
        ("match m:\n  case 1:\n    a = 1\na", "m a"),
        ("not python (", ""),
    ],
)
def test_what_is_read_from_outside(code, read):
    assert " ".join(names_read([code])) == read


def test_pieces_of_code_are_read_in_order():
    assert names_read(["a = b", "a + c"]) == ["b", "c"]
