"""A model in memory whose head `from_pretrained` left random is refused, and no other is."""

import copy
import gc

import peft
import pytest
import torch
import transformers

import knowprobe
from knowprobe.errors import Unavailable
from knowprobe.models.loading.checkpoint import locate
from knowprobe.models.loading.in_memory import InMemory
from knowprobe.models.loading.load import load_model
from knowprobe.models.passages import Passage
from knowprobe.training.spans import SpanExtractor
from support.tiny import make_tiny

AUTO = {
    "bert": transformers.AutoModelForMaskedLM,
    "modernbert": transformers.AutoModelForMaskedLM,
    "llama": transformers.AutoModelForCausalLM,
    "t5": transformers.AutoModelForSeq2SeqLM,
}


def loaded(folder, name, *, bare=True, auto=None):
    settings = {"cls_token_id": 2, "sep_token_id": 3} if name == "modernbert" else {}
    module, tokenizer = make_tiny(name, **settings)
    if not bare:
        module.save_pretrained(folder)
    elif name == "t5":
        encoder = {
            key: it.clone() for key, it in module.state_dict().items() if key.startswith(("enc", "sha"))
        }
        module.save_pretrained(folder, state_dict=encoder)
    else:
        module.base_model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return (auto or AUTO[name]).from_pretrained(folder), tokenizer


def refusal(module, tokenizer):
    with InMemory(module, tokenizer).opened(None) as model:
        return model.headless


def train(module, *, fused, only="", lr=1e-3):
    weights = [it for name, it in module.named_parameters() if it.requires_grad and only in name]
    ids = torch.tensor([[5, 6, 7, 8]])
    module(input_ids=ids, labels=ids).loss.backward()
    optimizer = torch.optim.AdamW(weights, lr=lr, fused=fused)
    optimizer.step()
    module.zero_grad()
    return optimizer


@pytest.mark.parametrize("name", AUTO)
def test_it_is_refused_as_its_folder_is(tmp_path, name):
    module, tokenizer = loaded(tmp_path, name)
    lead = f"{tmp_path.name} lacks the weights that predict words"
    assert load_model(locate(tmp_path)).headless.startswith(lead)
    assert refusal(module, tokenizer).startswith(lead)
    assert refusal(module.to(torch.bfloat16).train(), tokenizer).startswith(lead)


@pytest.mark.parametrize(
    "name", ["bart", "marian", "pegasus", "roberta", "electra", "albert", "gpt2", "mixtral"]
)
def test_no_whole_checkpoint_is_taken_for_a_bare_one(tmp_path, name):
    module, tokenizer = make_tiny(name)
    module.save_pretrained(tmp_path)
    module = type(module).from_pretrained(tmp_path)
    assert refusal(module, tokenizer) is None
    assert refusal(copy.deepcopy(module), tokenizer) is None


@pytest.mark.parametrize("name", ["llama", "rwkv"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("inference_mode", [False, True])
def test_a_head_without_a_bias_is_refused(tmp_path, name, dtype, inference_mode):
    settings = {"attention_hidden_size": 32} if name == "rwkv" else {}
    module, tokenizer = make_tiny(name, tie_word_embeddings=False, **settings)
    module.base_model.save_pretrained(tmp_path)
    with torch.inference_mode(inference_mode):
        module = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype)
    assert "lacks the weights that predict words" in refusal(module, tokenizer)


def test_a_run_gives_no_score(tmp_path):
    module, tokenizer = loaded(tmp_path / "bare", "bert")
    with pytest.raises(knowprobe.KnowprobeError, match="lacks the weights that predict words"):
        knowprobe.run(module, "starter.facts", tokenizer=tokenizer, limit=4, output=tmp_path / "run")


@pytest.mark.parametrize("name", AUTO)
def test_whole_resized_and_newly_built_models_are_not(tmp_path, name):
    module, tokenizer = loaded(tmp_path, name, bare=False)
    assert refusal(module, tokenizer) is None
    assert refusal(AUTO[name].from_config(module.config), tokenizer) is None
    module.resize_token_embeddings(len(tokenizer) + 2)
    assert refusal(module, tokenizer) is None


@pytest.mark.parametrize(
    ("name", "fused", "only"),
    [("bert", True, "cls."), ("bert", False, ""), ("llama", True, ""), ("llama", False, "lm_head")],
)
def test_a_model_trained_since_is_not(tmp_path, name, fused, only):
    module, tokenizer = loaded(tmp_path, name)
    train(module, fused=fused, only=only)
    assert refusal(module, tokenizer) is None


@pytest.mark.parametrize("keeps_optimiser", [True, False])
def test_a_head_without_a_bias_that_a_fused_optimiser_trained_is_not(tmp_path, keeps_optimiser):
    module, tokenizer = loaded(tmp_path, "llama")
    optimizer = train(module, fused=True, only="lm_head", lr=1e-6 if keeps_optimiser else 0.03)
    if not keeps_optimiser:
        del optimizer
        gc.collect()
        assert refusal(copy.deepcopy(module), tokenizer) is None
    assert refusal(module, tokenizer) is None


@pytest.mark.parametrize("name", AUTO)
def test_a_deep_copy_is_judged_as_its_original(tmp_path, name):
    module, tokenizer = loaded(tmp_path / "bare", name)
    assert refusal(copy.deepcopy(module), tokenizer) == refusal(module, tokenizer) is not None
    assert refusal(AUTO[name].from_config(module.config), tokenizer) is None
    train(module, fused=True)
    assert refusal(copy.deepcopy(module), tokenizer) is None
    assert refusal(copy.deepcopy(loaded(tmp_path / "whole", name, bare=False)[0]), tokenizer) is None


def test_an_adapter_counts_once_it_has_trained_the_head(tmp_path):
    module, tokenizer = loaded(tmp_path, "llama")
    adapted = peft.get_peft_model(module, peft.LoraConfig(modules_to_save=["lm_head"]))
    assert refusal(adapted, tokenizer)
    train(adapted, fused=True)
    assert refusal(adapted, tokenizer) is None


def test_a_random_task_head_does_not_answer_as_it_is(tmp_path):
    module, tokenizer = loaded(tmp_path, "bert", auto=transformers.AutoModelForQuestionAnswering)
    with (
        InMemory(module, tokenizer).opened(None) as model,
        pytest.raises(Unavailable, match="has no question"),
    ):
        SpanExtractor(model, None, {"max_length": 32}, overlap=8, most_tokens=4).load_head()
    module.save_pretrained(tmp_path / "tuned")
    with InMemory(type(module).from_pretrained(tmp_path / "tuned"), tokenizer).opened(None) as model:
        extractor = SpanExtractor(model, None, {"max_length": 32}, overlap=8, most_tokens=4)
        extractor.load_head()
        assert extractor([Passage(tuple(model.sample.tolist()))]).shape == (1, len(model.sample), 2)
