"""Tiny models with random weights and a real tokenizer, for tests that need no good answers."""

import copy
from importlib.util import find_spec

from tests.support.parts import require

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 256}
_LLAMA_LIKE = {"intermediate_size": 32, "num_key_value_heads": 1, "initializer_range": 0.3}
_ARCHITECTURES = {
    "llama": _LLAMA_LIKE,
    "mistral": _LLAMA_LIKE | {"sliding_window": 8},
    "gpt2": {"initializer_range": 0.3},
}
_SMALL = {"vocab_size": 50, "initializer_range": 0.3, "intermediate_size": 32, "num_key_value_heads": 2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_SMALL_ARCHITECTURES = {
    "qwen2_moe": _EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_moe": _EXPERTS,
    "mistral": {"sliding_window": None},
}


def require_smol(file="model.safetensors"):
    """Skips the test without torch, transformers, or SmolLM2 in the Hugging Face cache."""
    require(find_spec("torch") and find_spec("transformers"), "the hf extra is not installed")
    from huggingface_hub import try_to_load_from_cache

    require(isinstance(try_to_load_from_cache(SMOL, file), str), f"{SMOL} is not downloaded")


def smol_tokenizer(**options):
    require_smol("tokenizer.json")
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL, local_files_only=True, **options)


def tiny_model(tokenizer, architecture="llama", seed=0, **config):
    """`architecture` is `llama`, `gpt2`, `mistral` (a sliding window of 8 tokens), or another model type.

    It is on the GPU if there is one.
    """
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    tokens = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    given = {
        "vocab_size": len(tokenizer),
        **tokens,
        **_SIZES,
        **_ARCHITECTURES.get(architecture, {}),
        **config,
    }
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **given))
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def small_model(tokenizer, architecture="llama", **config):
    """A tiny model that knows only 50 tokens, and has no short sliding window unless it is given one."""
    return tiny_model(tokenizer, architecture, **_SMALL | _SMALL_ARCHITECTURES.get(architecture, {}) | config)


def plain_logits(model, tokens):
    """The definition: one sequence, with no cache, mask or padding, in a model that has run nothing else."""
    import torch

    with torch.inference_mode():
        inputs = torch.tensor([tokens], device=model.device)
        return copy.deepcopy(model)(inputs, use_cache=False).logits[0].float()


def plain_logprob(model, tokens, count):
    """Of the last `count` tokens."""
    rows = plain_logits(model, tokens[:-1])[-count:].log_softmax(-1)
    return sum(row[token].item() for row, token in zip(rows, tokens[-count:], strict=True))


def save_adapter(folder, base, seed=0, **config):
    """Writes a LoRA adapter with random weights for a checkpoint. Returns a model with it merged in."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(base, dtype="float32")
    torch.manual_seed(seed)
    given = {"r": 4, "target_modules": ["q_proj", "v_proj", "down_proj"], "init_lora_weights": False}
    adapted = get_peft_model(model, LoraConfig(**given | config))
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.merge_and_unload().eval()


def save_tiny_model(folder, tokenizer, architecture="llama", seed=0, **config):
    """Writes a checkpoint, and returns its name as a model."""
    tiny_model(tokenizer, architecture, seed, **config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return f"hf/{folder}"
