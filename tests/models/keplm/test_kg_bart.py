"""KG-BART against its authors' outputs, and on CommonGen."""

from copy import copy

import pytest
import torch
from transformers.modeling_outputs import BaseModelOutput

from knowprobe.data.benchmarks.commongen import read_commongen
from knowprobe.data.facts import Fact
from knowprobe.models.keplm.own_inputs import parts_of
from knowprobe.models.keplm.pickles import read_weights
from knowprobe.requests import TOO_LONG, Generate
from knowprobe.training.generation import TextGenerator
from support.asking import answers_to
from support.releases import Fixture


@pytest.fixture(scope="module")
def writing(shared, tmp_path_factory):
    """The fixture's model would end each sentence at once, so this copy never writes a special token."""
    fixture = Fixture(shared, "kg_bart")
    weights = read_weights(fixture.folder / fixture.path)
    weights["final_logits_bias"][0, :4] = -100
    fixture.path = tmp_path_factory.mktemp("kg_bart") / "model.best.bin"
    torch.save(weights, fixture.path)
    return fixture


def fact_of(concepts):
    return Fact("all", concepts, None, (concepts.replace(" ", ", "),), references=("the dog in",))


def request_for(model, concepts, **decoding):
    return model.injector.request(Generate("Write a sentence.", **decoding), fact_of(concepts))


@torch.no_grad()
def test_every_case(shared):
    fixture = Fixture(shared, "kg_bart")
    model, alone = fixture.load(), []
    for case in fixture.cases:
        inputs = {name: torch.tensor(ids) for name, ids in case["inputs"].items()}
        sources = torch.tensor([model.source(parts_of(request_for(model, it))) for it in case["concepts"]])
        assert torch.equal(sources, torch.cat([inputs["input_ids"], inputs["entity_ids"]], dim=1))
        states = model.module.encode(inputs["input_ids"], inputs["entity_ids"], rows_mixed=len(sources))
        decoding = {name: inputs[name] for name in ("attention_mask", "decoder_input_ids")}
        logits = model.module(encoder_outputs=BaseModelOutput(states), **decoding).logits
        fixture.check(case, inputs["attention_mask"], encoder_last_hidden_state=states, logits=logits)
        alone.append(states)
    # In knowprobe's own batches, each row has the result that the authors get for it alone.
    torch.testing.assert_close(model.encoded(sources)[0], torch.cat(alone[:2]), atol=1e-5, rtol=0)


@torch.no_grad()
def test_decoding_starts_twice_and_repeats_no_trigram(writing):
    model, ids = writing.load(), [0, 0]
    request = request_for(model, "dog run park", most_tokens=12)
    states, mask = model.encoded(torch.tensor([model.source(parts_of(request))]))
    while len(ids) < 14 and ids[-1] != 2:
        logits = model.module(
            None, mask, torch.tensor([ids]), encoder_outputs=BaseModelOutput(states)
        ).logits[0, -1]
        logits[[ids[at + 2] for at in range(len(ids) - 2) if ids[at : at + 2] == ids[-2:]]] = -torch.inf
        ids.append(logits.argmax().item())
    found, _, long = answers_to(
        model, [request, request_for(model, "ball cat", most_tokens=12), request_for(model, "b " * 31)]
    )
    assert found.text == model.tokenizer.decode(ids, skip_special_tokens=True).strip() != ""
    assert long == TOO_LONG


def test_training_feeds_the_start_and_the_target(shared, task_data):
    fixture = Fixture(shared, "kg_bart")
    model, facts = fixture.load().trainable_copy(), [fact_of(it["concepts"][0]) for it in fixture.cases[:2]]
    tuned = TextGenerator(
        model, read_commongen(task_data), {"max_length": 64}, requests=lambda *_: (Generate(""),)
    ).eval()
    examples = tuned.examples(facts)
    assert [0, *examples[0].target] == [*fixture.cases[0]["inputs"]["decoder_input_ids"][0], 2]
    logits = torch.tensor([case["outputs"]["logits"][0] for case in fixture.cases[:2]])
    loss = tuned.loss(examples)
    wanted = torch.nn.functional.cross_entropy(logits.flatten(0, 1), torch.tensor(examples[0].target * 2))
    assert loss.item() == pytest.approx(wanted.item(), abs=1e-4)
    loss.backward()
    assert model.module.model.encoder.layers[2].self_attn.attn_fc.weight.grad.any()


def test_from_the_command_line(writing, command, refusal, tmp_path):
    fixture, task, short = copy(writing), "commongen.prompted", ["--set", "most_tokens=6"]
    together = command(*fixture.options(), "--tasks", task, *short, "--set", "beams=5")
    single = command(*fixture.options(), "--tasks", task, *short, "--set", "beams=5", "--batch-size", 1)
    assert together.items(task)["prediction"] == single.items(task)["prediction"]
    assert (together.tasks[task].knowledge.linked, together.tasks[task].knowledge.mentions) == (7, 8)

    tuning = ["--set", "epochs=2", "--set", "seeds=1", "--set", "lr=0.01", "--save", tmp_path / "saved"]
    tuned = command(*fixture.options(), "--tasks", "commongen.finetuned", *short, *tuning, "--no-entities")
    assert tuned.tasks["commongen.finetuned"].knowledge.linked == 0
    saved = ["--model", tmp_path / "saved/commongen.finetuned-seed0", "--knowledge", *fixture.knowledge]
    again = command(*saved, "--tasks", task, *short, "--set", "beams=5", "--no-entities")
    assert (
        again.items(task)["prediction"]
        == tuned.items("commongen.finetuned")["prediction"]
        != together.items(task)["prediction"]
    )

    assert "only writes a sentence from a list of concepts" in refusal(
        *fixture.options(), "--tasks", "nq_open"
    )
    fixture.knowledge = []
    assert "also needs commongen_entity2id.txt" in refusal(*fixture.options(), "--tasks", task)
