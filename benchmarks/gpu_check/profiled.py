"""A loop for `hotloop profile`, whose time goes to the device's work and is spent waiting at one `.item()`."""

import sys

import torch
from torch import nn

device, width, rows = ("cpu", 256, 256) if "--rehearse" in sys.argv else ("cuda", 4096, 8192)
model = nn.Sequential(*(nn.Linear(width, width) for _ in range(4))).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.randn(rows, width, device=device)
while True:
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()
