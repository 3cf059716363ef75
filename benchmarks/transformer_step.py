"""An application to capture: two layers of Qwen3-8B's size with random weights, in BF16 and FP8. Needs a GPU."""

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

PROMPTS = ((1, 200), (1, 2048), (16, 64))  # sequences and tokens


class Fp8Linear(torch.nn.Module):
    """A linear layer with one scale for its weights, and one for its input."""

    def __init__(self, linear):
        super().__init__()
        self.weight = linear.weight.to(torch.float8_e4m3fn)
        self.scale = torch.ones((), device=linear.weight.device)

    def forward(self, x):
        rows = x.flatten(0, -2).to(torch.float8_e4m3fn)
        y = torch._scaled_mm(rows, self.weight.t(), self.scale, self.scale, out_dtype=torch.bfloat16)
        return y.unflatten(0, x.shape[:-1])


def read_and_decode(model, sequences, tokens):
    prompt = torch.randint(1000, (sequences, tokens), device="cuda")
    cache = model(prompt, logits_to_keep=1).past_key_values
    for _ in range(4):
        model(prompt[:, :1], past_key_values=cache)


@torch.inference_mode()
def main():
    sizes = {"hidden_size": 4096, "intermediate_size": 12288, "num_attention_heads": 32, "num_key_value_heads": 8}
    with torch.device("cuda"):
        model = Qwen3ForCausalLM(Qwen3Config(**sizes, num_hidden_layers=2)).to(torch.bfloat16)
    for sequences, tokens in PROMPTS:
        read_and_decode(model, sequences, tokens)
    for module in list(model.model.modules()):
        for name, child in module.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(module, name, Fp8Linear(child))
    read_and_decode(model, *PROMPTS[0])


if __name__ == "__main__":
    main()
