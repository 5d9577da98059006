"""Tiny models with random weights and a real tokenizer, for tests that need no good answers."""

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


def require_smol():
    """Skips the test without torch, transformers, or SmolLM2 in the Hugging Face cache."""
    require(find_spec("torch") and find_spec("transformers"), "the hf extra is not installed")
    from huggingface_hub import try_to_load_from_cache

    require(isinstance(try_to_load_from_cache(SMOL, "model.safetensors"), str), f"{SMOL} is not downloaded")


def smol_tokenizer():
    require_smol()
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL, local_files_only=True)


def tiny_model(tokenizer, architecture="llama", seed=0, **config):
    """`architecture` is `llama`, `gpt2`, `mistral` (a sliding window of 8 tokens), or another model type."""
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
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **given)).eval()


def save_tiny_model(folder, tokenizer, architecture="llama", seed=0, **config):
    """Writes a checkpoint, and returns its name as a model."""
    tiny_model(tokenizer, architecture, seed, **config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return f"hf/{folder}"
