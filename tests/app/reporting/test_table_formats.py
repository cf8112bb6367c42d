import shutil
import subprocess
from pathlib import Path

import pytest

from inferl.app.reporting.statistics import IntervalEstimate
from inferl.app.reporting.table_formats import Table, format_latex, format_markdown

LABEL = "[a]_b|c\n*d* & 5% $x$ <i> \\input{y} --μ"
TABLE = Table(["Arm #", "Return"], [[LABEL, IntervalEstimate(-1234, -2000, 1e-5)], ["b", None]])


def test_markdown_escapes_text_and_keeps_numbers():
    assert format_markdown(TABLE).splitlines() == [
        "| Arm # | Return |",
        "| --- | ---: |",
        r"| \[a\]\_b\|c \*d\* \& 5% \$x\$ \<i\> \\input{y} --μ | -1,234 [-2,000, 1e-05] |",
        "| b | – |",
    ]


def test_latex_escapes_text_and_typesets_minus_signs():
    lines = format_latex(TABLE).splitlines()
    assert lines[1:4] == [r"\begin{tabular}{lr}", r"\toprule", r"Arm \# & Return \\"]
    assert lines[5] == (
        r"{[}a{]}\_b\textbar{}c {*}d{*} \& 5\% \$x\$ \textless{}i\textgreater{} "
        r"\textbackslash{}input\{y\} -{}-\ensuremath{\mu} & $-$1,234 [$-$2,000, 1e-05] \\"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_every_ascii_and_greek_character():
    characters = [*map(chr, range(128)), *"αβγδεζηθικλμνξοπρστυφχψωΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩµς"]
    table = format_latex(
        Table(["Arm", "Return"], [[character * 2, -1] for character in characters])
    )
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(f"{preamble}\n{table}\\end{{document}}\n", "utf-8")
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True
    )
    assert process.returncode == 0, process.stdout[-2000:]
