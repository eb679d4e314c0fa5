"""Models that the caller has loaded."""

import pytest
import torch
from tiny import make_tiny, save_tiny

import knowprobe


@pytest.mark.parametrize(("name", "dtype"), [("bert", torch.float32), ("llama", torch.bfloat16)])
def test_it_scores_as_its_files_do_and_is_left_as_it_was(tmp_path, name, dtype):
    saved = save_tiny(tmp_path / "model", name, change=lambda module: module.to(dtype))
    module, tokenizer = make_tiny(name)
    for weight in module.parameters():
        weight.data = weight.data.to(dtype)
    module.train().get_input_embeddings().eval()
    modes = [part.training for part in module.modules()]
    weights, random = {key: it.clone() for key, it in module.state_dict().items()}, torch.get_rng_state()

    found = knowprobe.run(module, "starter.facts", tokenizer=tokenizer, limit=20, output=tmp_path / "a")
    assert torch.equal(torch.get_rng_state(), random)
    assert [part.training for part in module.modules()] == modes
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    expected = knowprobe.run(saved, "starter.facts", limit=20, output=tmp_path / "b")
    assert found.items("starter.facts")["prediction"] == expected.items("starter.facts")["prediction"]


def test_a_step_of_training_or_a_switched_off_adapter_is_another_model(tmp_path, monkeypatch):
    import peft

    monkeypatch.chdir(tmp_path)
    module, tokenizer = make_tiny("llama")
    adapted = peft.get_peft_model(module, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))

    def folder():
        return knowprobe.run(adapted, "starter.facts", tokenizer=tokenizer, limit=2).path

    seen = [folder(), folder()]
    with adapted.disable_adapter():
        seen.append(folder())
    module.lm_head.weight.data[0, 0] += 1
    assert seen[0] == seen[1]
    assert len({*seen, folder()}) == 3


def test_it_needs_its_tokenizer_and_a_head(tmp_path):
    module, tokenizer = make_tiny("bert")
    with pytest.raises(knowprobe.KnowprobeError, match="tokenizer="):
        knowprobe.run(module, output=tmp_path)
    with pytest.raises(knowprobe.KnowprobeError, match="no head"):
        knowprobe.run(module.bert, tokenizer=tokenizer, output=tmp_path)
