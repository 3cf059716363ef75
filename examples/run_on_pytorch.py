"""Run a published plan on PyTorch tensors, without copying them.

tunery tune resnet50:dtype=fp16,layout=nhwc --provider cudnn
python examples/run_on_pytorch.py tunery-releases/current
"""

import sys

import torch

import tunery

problem = tunery.convolution(n=32, c=64, k=64, image=(56, 56), filter=3, pad=1, dtype="fp16", layout="NHWC")
plan = tunery.open_release(sys.argv[1]).select(problem, provider="cudnn")

x, w, y = (
    torch.empty_strided(tensor.dims, tensor.strides, dtype=torch.float16, device="cuda").uniform_(-0.2, 0.2)
    for tensor in problem.tensors.values()
)
with plan.load() as loaded:
    loaded.launch(x=x.data_ptr(), w=w.data_ptr(), y=y.data_ptr())
    loaded.synchronize()

torch.testing.assert_close(y, torch.nn.functional.conv2d(x, w, padding=1), atol=2e-3, rtol=2e-3)
print(f"{plan[0].solver} {plan[0].params} agrees with PyTorch, and was timed at {plan[0].time_ms:.4f} ms")
