"""Code that does not use the device runs as it does without Bellows."""

import concurrent.futures
from textwrap import dedent

import pytest
import torch

from tests.support import run_python

CPU_SCRIPT = """
    import os, sys, tempfile, threading, warnings
    import torch
    import torch.distributed.checkpoint as distributed_checkpoint
    from torch import nn
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils.checkpoint import checkpoint
    from torch.utils.data import DataLoader

    warnings.simplefilter("ignore")
    if sys.argv[1] != "absent":
        import torch_bellows
    print(torch.autograd.is_multithreading_enabled())
    if sys.argv[1] == "used":
        table = torch.arange(6.0).to("bellows").requires_grad_()
        rows = table[table > 2]
        rows[1:].sum().backward()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Flatten(0))
    x = torch.randn(3, 4, requires_grad=True)

    def train():
        for is_reentrant in (False, True):
            checkpoint(model, x, use_reentrant=is_reentrant).sum().backward()

    train()
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()
    print(x.grad, flush=True)
    if os.fork() == 0:
        train()
        os._exit(0)
    print(os.wait()[1])

    view = (x * 2).t()[0]
    view.mul_(2)
    print(view.grad_fn.name(), torch.autograd.is_view_replay_enabled())
    with torch.random.fork_rng():
        print(torch.rand(2))
    print(list(DataLoader(x.detach(), 2, shuffle=True, pin_memory=True)))
    if not torch.cuda.is_available():
        print(nn.DataParallel(model)(x))
    with tempfile.TemporaryDirectory() as folder:
        distributed_checkpoint.save({"x": x.detach()}, checkpoint_id=folder)
        loaded = {"x": torch.empty(3, 4)}
        distributed_checkpoint.load(loaded, checkpoint_id=folder)
        print(loaded)

    def branch(x):
        return torch.cond(x.sum() > 0, torch.cos, torch.sin, (x.view(-1),))

    model.eval()
    print(torch.autograd.grad(branch(x).sum(), x))
    print(make_fx(branch, tracing_mode="symbolic")(x.detach()).code)
    print(torch.export.export(model, (x,)).run_decompositions().graph_module.code)
    print(torch.compile(model, backend="aot_eager", dynamic=True, fullgraph=True)(x))
    print(torch.jit.script(model)(x), torch.jit.trace(model, x)(x))
"""


def test_a_script_on_the_cpu_prints_the_same():
    absent, used = (run_python("-c", dedent(CPU_SCRIPT), how).stdout for how in ("absent", "used"))
    assert used == absent


def test_the_dispatch_key_goes_with_the_last_count():
    script = """
        import torch, torch_bellows

        def keys():
            return str(torch._C._dispatch_tls_local_include_set())

        before = keys()
        double = torch.compile(lambda x: x * 2, backend="eager")
        double(torch.ones(2))
        x = torch.arange(4.0).to("bellows")
        assert x[x > 1].sum().item() == 5
        assert keys() == before, keys()
        with torch.compiler.set_stance("fail_on_recompile"):
            double(torch.ones(2))
    """
    run_python("-c", dedent(script))


def test_a_count_is_a_size_on_another_thread():
    x = torch.arange(4.0).to("bellows")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert pool.submit(torch.zeros, x[x > 1].size(0)).result().tolist() == [0, 0]


def test_control_flow_works_under_the_devices_autocast():
    x = torch.ones(2, 2, device="bellows")
    with torch.autocast("bellows", torch.bfloat16):
        result = torch.cond(x.sum() > 0, lambda x: x @ x, lambda x: x @ -x, (x,))
    assert result.dtype == torch.bfloat16 and result.tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_limit_on_addresses_leaves_room_for_cpu_tensors(limit):
    script = """
        import resource, sys
        import torch, torch_bellows

        MIB = 1 << 20

        def mapped():
            field = "VmSize:" if sys.argv[1] == "RLIMIT_AS" else "VmData:"
            return int(open("/proc/self/status").read().partition(field)[2].split()[0]) << 10

        torch.set_num_threads(1)
        start = mapped()
        resource.setrlimit(getattr(resource, sys.argv[1]), (start + 1400 * MIB,) * 2)
        kept = torch.ones(MIB).to("bellows").exp()
        kept.sum().item()
        assert mapped() - start < 200 * MIB, mapped() - start
        large = torch.ones(75 * MIB).to("bellows")
        assert large.max().item() == 1
        del large
        torch.empty(1100 * MIB, dtype=torch.uint8)
    """
    run_python("-c", dedent(script), limit, BELLOWS_BACKEND="cpu")
