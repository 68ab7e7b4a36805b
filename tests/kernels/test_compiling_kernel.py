from numba import njit

from ldt_ppl.runtime.progress import COMPILING, reporting


def test_a_terminal_is_told_of_compiling_only_while_it_lasts(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    double = njit(lambda x: 2 * x)
    for shown, argument, told in ((True, 1, True), (True, 2, False), (False, 0.5, False)):
        with reporting(shown) as report:
            report("EM", 1, None)
            double(argument)
        assert (COMPILING in capsys.readouterr().err) == told
