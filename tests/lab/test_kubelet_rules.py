"""Holds `check`'s rules and tables for the kubelet against real kubelets."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from kubelet_lab import NEWEST, kubelet_binary, kubelet_refusal, written_rows

pytestmark = pytest.mark.validators


def on_every_core(function, items):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def test_each_row_records_what_the_newest_kubelet_does():
    kubelet_binary(NEWEST)
    rows = [row for row in written_rows() if not row.late]

    refusals = on_every_core(lambda row: kubelet_refusal(NEWEST, row), rows)

    assert [
        (row.name, refusal)
        for row, refusal in zip(rows, refusals, strict=True)
        if row.refused != bool(refusal)
    ] == []
