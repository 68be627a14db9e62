"""`explain()`, its page, the command line and the profiler."""

import html.parser
import os
import re

import pytest
import torch

import torch_bellows
from tests.support import next_line, run_python

on_the_cpu_back_end = pytest.mark.skipif(
    os.environ.get("BELLOWS_BACKEND") == "pjrt", reason="a plugin does not show its kernels"
)


def section(report, line):
    """The report's text under a source line, without its wrapping."""
    heading = os.path.basename(line) + " "
    (found,) = (part for part in str(report).split("\n\n") if heading in part.split("\n")[0])
    return " ".join(found.split())


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_a_quiet_block_says_so():
    with torch_bellows.explain() as report:
        pass
    assert str(report) == "Nothing was executed."


def test_events_are_grouped_by_line_with_a_fix(device):
    values = torch.arange(6.0).view(6, 1).to(device)
    with torch_bellows.explain() as report:
        for limit in range(3):
            kept = values[values[:, 0] > limit]
            squeezing = next_line()
            kept.squeeze()
            falling_back = next_line()
            torch.linalg.qr(values)
    assert re.search(r"3 forced sizes.* Fix: .*squeeze\(1\)", section(report, squeezing))
    assert re.search(r"3 fallbacks, .* lost aten::linalg_qr", section(report, falling_back))
    assert "3 forced sizes, 3 fallbacks." in str(report)


def test_a_report_ends_with_its_block(device):
    with torch_bellows.explain() as outer:
        with torch_bellows.explain() as inner:
            torch.ones(2).to(device).sum().item()
        assert str(outer).startswith("1 execution,")
        torch.ones(2).to(device).sum().item()
    torch.ones(2).to(device).sum().item()
    assert str(inner).startswith("1 execution,") and str(outer).startswith("2 executions,")


@pytest.mark.parametrize(
    ("ending", "change", "difference"),
    [
        (torch.sin, lambda x: x.log(), "it has 1 more log"),
        (torch.cos, lambda x: x.cpu().double().to(x.device), "is f64, not f32"),
        (torch.tanh, lambda x: x.cpu()[None].to(x.device), "has rank 3, not 2"),
    ],
    ids=["operations", "dtype", "rank"],
)
def test_a_new_graph_is_compared_with_the_nearest(device, ending, change, difference):
    def compute(x):
        return ending(ending(ending(x.erf().atan()))).cpu()

    x = torch.rand(3, 5).to(device)
    compute(x)
    with torch_bellows.explain() as report:
        compute(change(x))
    assert re.search(f"nearest cached graph, .*{difference}", " ".join(str(report).split()))


def test_a_read_within_a_step_is_pointed_out(device):
    weight = torch.ones(3).to(device).requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=0.1)
    with torch_bellows.explain() as report:
        loss = weight.square().sum()
        reading = next_line()
        loss.item()
        loss.backward()
        stepping = next_line()
        optimizer.step()
    assert "Fix: Read it after optimizer.step()" in section(report, reading)
    assert "Fix" not in section(report, stepping)


@on_the_cpu_back_end
def test_the_page_draws_kernels_and_escapes_the_users_text(device, tmp_path):
    script = tmp_path / "<img src=x>.py"
    script.write_text("len(x[x.exp() > 2])  # </code><script>alert('&lt;')</script>\n")
    with torch_bellows.explain() as report:
        exec(compile(script.read_text(), str(script), "exec"), {"x": torch.rand(9).to(device)})
    report.save_html(tmp_path / "report.html")
    for source in ((tmp_path / "report.html").read_text(), report._repr_html_()):
        page = Page(source)
        assert "svg" in page.tags and not page.tags & {"script", "img", "link"}
        assert not page.attributes & {"src", "href"}
        assert script.name in page.text and script.read_text().strip() in page.text
        assert re.search(r"fused_\w*exp", page.text)


@on_the_cpu_back_end
def test_kernels_appear_in_the_profiler(device):
    x = torch.rand(64, 64).to(device)
    with torch.profiler.profile(with_stack=True, record_shapes=True) as profile:
        (x @ x).tanh().cpu()
    (kernel,) = (event for event in profile.events() if re.search(r"fused_\w*tanh", event.name))
    assert kernel.name.startswith("bellows::") and kernel.cpu_parent.name == "bellows::execute"


def test_run_reports_on_a_whole_script_even_if_it_fails(tmp_path):
    script, page = tmp_path / "script.py", tmp_path / "report.html"
    script.write_text("""import os, sys, torch
os.environ["BELLOWS_SIZES"] = "int"
import torch_bellows
print(__name__, sys.argv[1:], type(torch.ones(3).to("bellows").nonzero().shape[0]).__name__)
sys.exit(4)
""")
    result = run_python("-m", "torch_bellows", "run", "--html", page, script, "--x", "1", status=4)
    assert result.stdout.startswith("__main__ ['--x', '1'] int\n")
    assert re.search(r"script.py:4 .*1 forced size", result.stdout, re.DOTALL)
    assert "script.py:4" in page.read_text()


def test_run_needs_a_script():
    result = run_python("-m", "torch_bellows", "run", "absent.py", status=2)
    assert "absent.py is not a file" in result.stderr


def test_info_describes_the_installation():
    output = run_python("-m", "torch_bellows", "info").stdout
    for part in (
        torch.__version__,
        "CPU features",
        "PJRT plugins",
        os.environ["BELLOWS_CACHE_DIR"],
    ):
        assert part in output
