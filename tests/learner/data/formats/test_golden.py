"""Lines whose features were recorded from Vowpal Wabbit itself."""

import json

import numpy as np
from click.testing import CliRunner

from terafit.cli import terafit
from terafit.learner.errors import DataError
from tests.conftest import outside_folder

# Where VW garbles a line and its meaning is plain: a line that VW reads as was meant.
MEANT = {
    "tab_after_label_loses_label": "1 |w wind",
    "string_value_swallows_bar": "1 |geo city:Lyon |dev phone",
}


def features(folder, line, flags):
    (folder / "line.vw").write_bytes(line.encode() + b"\n")
    return CliRunner().invoke(terafit, ["features", str(folder / "line.vw"), *flags])


def test_each_line_gives_vws_features_or_is_read_as_meant_or_refused(tmp_path):
    cases = list(map(json.loads, (outside_folder("reference") / "vw-golden.jsonl").read_text().splitlines()))
    assert len(cases) > 60
    for case in cases:
        name, flags = case["name"], ["-b", str(case["bits"]), *case["flags"]]
        result = features(tmp_path, case["line"], flags)
        if name in MEANT:
            assert result.exit_code == 0 and result.stdout == features(tmp_path, MEANT[name], flags).stdout
        elif name == "value_e_or_dash_reads_as_zero":
            assert [value for _, value in json.loads(result.stdout)["features"]] == [1, 1, 1, 1]
        elif case["quirk"] or case["vw_warns"]:
            where = f"line.vw, line {1 + (name == 'carriage_return_mid_line')}: "  # CR alone may end lines.
            assert isinstance(result.exception, DataError) and where in str(result.exception), name
        elif not case["line"]:
            assert (result.exit_code, result.stdout) == (0, "")
        else:
            assert result.exit_code == 0, (name, result.exception)
            row = json.loads(result.stdout)
            for field in "label", "weight", "tag", "initial":
                assert row[field] == case[field], name
            assert [slot for slot, _ in row["features"]] == [slot for slot, _ in case["features"]], name
            np.testing.assert_allclose(row["features"], case["features"], rtol=1e-6, err_msg=name)
