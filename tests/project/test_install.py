from tests.support import run_python


def test_another_pytorch_gets_a_plain_message_before_the_extension_loads():
    script = """import sys, torch
torch.__version__ = "2.99.0"
try:
    import torch_bellows
except ImportError as error:
    print("torch_bellows._C" in sys.modules, error)
"""
    output = run_python("-c", script).stdout
    assert output.startswith("False This torch-bellows was built for PyTorch 2.")
    assert "but 2.99.0 is installed" in output
