import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vastlib.config import Config
from vastlib.config.warehouse_layout import build_warehouse_layout, parse_warehouse_layout
from vastlib.domains.layouts import build_battle_layout

PAPER_LAYOUT = """###S#S#S#S###
#...........#
#..1.2.1.2..#
S.3#4#3#4#3.S
#..2.1.2.1..#
S.3#4#3#4#3.S
#..2.1.2.1..#
#...........#
###S#S#S#S###"""


def test_layout_for_16_robots_is_the_papers():
    assert build_warehouse_layout(16) == PAPER_LAYOUT


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 2000))
def test_generated_layouts_are_valid_and_as_dense_as_the_papers(n):
    layout = build_warehouse_layout(n)
    assert parse_warehouse_layout(layout) == layout
    side, army = build_battle_layout(n)
    assert len(set(army)) == n
    assert all(0 <= x < side / 2 and 0 <= y < side for x, y in army)
    if n >= 40:
        assert 4.5 < sum(cell not in "#\n" for cell in layout) / n < 5.5  # 81 / 16 in the paper
        assert 0.18 < n / side**2 < 0.27  # 0.20 to 0.25 in the paper


@pytest.mark.parametrize(
    "text", [PAPER_LAYOUT.replace("\n", "\r\n"), "\n\n  " + PAPER_LAYOUT.replace("\n", " \n\n\t"), PAPER_LAYOUT.lower()]
)
def test_indentation_blank_lines_and_line_ends_do_not_matter(text):
    assert Config("warehouse", 16, layout=text).get_identity() == Config("warehouse", 16).get_identity()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S12\n34", "row 2 has 2 cells"),
        ("S12\n3x4", "'x' in row 2, column 2"),
        ("12\n34", "no station"),
        ("S12\n3..", "no drop-off for item type 4"),
        ("S12#4\n3..##", "drop-off 4 in row 1, column 5 cannot be reached"),
    ],
)
def test_invalid_layout_error_names_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        Config("warehouse", layout=text)
