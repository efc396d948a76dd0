import pytest

import ubercrunch as uc

HEADER = "name,region,height,weight\n"
ROWS = "ann,n,160,55\nbob,s,180,80\ncy,n,162,58\ndi,s,178,85\n"


def cluster_text(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    hierarchy = uc.cluster(tmp_path / "t.csv").hierarchy("records")
    return hierarchy.members(hierarchy.root), hierarchy.root.mean("height")


@pytest.mark.parametrize(
    ("above", "below"),
    [
        (",,cm,kg\n", ""),
        ("unit,-,[cm],\n", ""),
        ("", "Total,,680,278\n"),
        ("", ",TOTAL:,,278\n"),
        (",,(cm),(kg)\n", "Sum,,680,278\nMean,,170,69.5\n"),
    ],
)
def test_unit_and_total_rows_are_skipped(tmp_path, caplog, above, below):
    assert cluster_text(tmp_path, HEADER + above + ROWS + below) == (["ann", "bob", "cy", "di"], 170)
    assert len(caplog.messages) == (above + below).count("\n")


def test_total_row_without_empty_cells_is_detected_by_sum(tmp_path):
    table = "name,height\nann,160\nbob,180\ncy,170\n"
    assert cluster_text(tmp_path, f"{table}Total,510\n") == (["ann", "bob", "cy"], 170)
    assert cluster_text(tmp_path, f"{table}Total,190\n") == (["ann", "bob", "cy", "Total"], 175)


@pytest.mark.parametrize(
    ("above", "below"), [("eve,n,tall,?\n", ""), ("", "Max,s,170,70\n"), ("", "Max,,170,70\n")]
)
def test_records_that_resemble_summary_rows_are_kept(tmp_path, above, below):
    assert len(cluster_text(tmp_path, HEADER + above + ROWS + below)[0]) == 5
