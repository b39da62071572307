import pytest

from vastlib import Config
from vastlib.config import parsing


@pytest.mark.parametrize("text", ["1,600", " 4,800", "800, 1,600", "4,8,1,000", "20,000"])
def test_list_with_a_possible_thousands_separator_is_ambiguous(text):
    with pytest.raises(ValueError, match=r"ambiguous\. Write \d+ for one number, or '\d+, \d+' with a space"):
        parsing.parse_list(text)


@pytest.mark.parametrize(
    ("value", "expected"),
    [("4,8", [4, 8]), ("200,400,800", [200, 400, 800]), ("1, 600", [1, 600]), ("[1,600]", [1, 600]), (7, [7])],
)
def test_unambiguous_lists(value, expected):
    assert [parsing.parse_integer("n", item, 1, 20_000) for item in parsing.parse_list(value)] == expected


@pytest.mark.parametrize("settings", [{"n": "1,600"}, {"epochs": "2.000"}, {"mu": "1,600"}])
def test_number_with_a_possible_thousands_separator_is_ambiguous(settings):
    with pytest.raises(ValueError, match=r"ambiguous.*such as (1600|2000)"):
        Config("squeeze", **settings)


@pytest.mark.parametrize("name", ["GaussianSqueeze", "gaussian squeeze", " Gaussian_Squeeze"])
def test_domains_title_is_accepted(name):
    assert Config(name) == Config("squeeze")
