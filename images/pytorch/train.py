"""Fit a line to noisy points with PyTorch, on a GPU if there is one, and save checkpoint.pt."""

import warnings

# torch warns at import when numpy is absent, as it is after `pip3 install torch`. We use none.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    import torch

SLOPE = 3.0
INTERCEPT = 2.0
STEPS = 200
CHECKPOINT = "checkpoint.pt"


def main() -> None:
    """Train, printing the loss on the way."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    card = f" ({torch.cuda.get_device_name()})" if device == "cuda" else ""
    print(f"training on {device}{card}", flush=True)

    torch.manual_seed(0)
    x = torch.linspace(-1, 1, 1024, device=device).unsqueeze(1)
    y = SLOPE * x + INTERCEPT + 0.1 * torch.randn_like(x)
    model = torch.nn.Linear(1, 1, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    for step in range(1, STEPS + 1):
        loss = torch.nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 1 or step % 20 == 0:
            # Flushed, because Python holds lines back when its output is a pipe or a log file.
            print(f"step {step:3}/{STEPS}  loss {loss.item():.4f}", flush=True)

    fitted = f"y = {model.weight.item():.2f}x + {model.bias.item():.2f}"
    print(f"fitted {fitted}; the points came from y = {SLOPE:.2f}x + {INTERCEPT:.2f}")
    # From the CPU, so that the file also loads on a machine with no GPU.
    torch.save({"step": STEPS, "model": model.cpu().state_dict()}, CHECKPOINT)
    print(f"saved {CHECKPOINT}")


if __name__ == "__main__":
    main()
