"""Releases for which transformers' classes are the reference, and how any release is found and refused."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
import torch
import transformers

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.errors import Unavailable
from knowprobe.models.entity_input import Link
from knowprobe.models.keplm.pickles import read_plain, read_weights
from knowprobe.models.loading.checkpoint import locate
from knowprobe.models.loading.load import load_model
from support.keplm_layouts import write_colake, write_erica, write_kepler, write_uer, write_word_pieces
from support.tiny import make_tiny, make_tokenizer, save_tiny

TEXT = "The capital of Turkey is not New York."
ENTITIES = ["[PAD]", "[UNK]", "[MASK]", "[MASK2]", "Turkey", "New York", "Paris", "Lima (city)"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def ernie(shared, tmp_path):
    source = shared / "checkpoints/ernie_thu"
    return shutil.copytree(source, tmp_path / "ernie", copy_function=shutil.copyfile)


def assert_same(model, module, tokenizer):
    inputs = tokenizer(TEXT, return_tensors="pt")
    assert model.tokenizer(TEXT)["input_ids"] == inputs["input_ids"][0].tolist()
    torch.testing.assert_close(model.module(**inputs)[0], module.eval()(**inputs)[0], atol=1e-4, rtol=0)


def refusal(*arguments, **options):
    with pytest.raises(KnowprobeError) as error:
        load_model(locate(*arguments, **options))
    return str(error.value)


class Marker:
    """Unpickling it would make a folder."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_stock_weights_come_back_from_each_layout(tmp_path):
    settings = {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
    tokenizer = make_tokenizer("roberta")
    tokenizer.pad_token = "<s>"  # KEPLER's padding is id 1.
    base = save_tiny(tmp_path / "base", "roberta", tokenizer=tokenizer, **settings)
    roberta = transformers.RobertaForMaskedLM.from_pretrained(base)
    for file in (write_kepler(roberta, tmp_path / "kepler"), write_colake(roberta, tmp_path / "colake")):
        assert_same(load_model(locate(file, None, str(base))), roberta, tokenizer)
    bert, tokenizer = make_tiny("bert")
    assert_same(load_model(locate(write_uer(bert, tokenizer, tmp_path / "uer"))), bert, tokenizer)


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_erica_is_its_encoder_and_says_why_it_predicts_no_words(tmp_path, architecture):
    base = save_tiny(tmp_path / "base", architecture)
    encoder = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(base))
    file = write_erica(encoder, tmp_path)
    model = load_model(locate(file, None, str(base)))
    assert_same(model, encoder, transformers.AutoTokenizer.from_pretrained(base))
    with pytest.raises(Unavailable, match=r"ERICA .* without a head"):
        model.predict(["Rome"], 1)
    assert "--base-model" in refusal(file)


def test_kg_bert_is_a_stock_classifier(tmp_path):
    bert, tokenizer = make_tiny("bert", num_labels=5)
    classifier = transformers.BertForSequenceClassification(bert.config)
    torch.save(classifier.state_dict(), tmp_path / "pytorch_model.bin")
    settings = bert.config.to_dict().items()
    sizes = {
        key: value for key, value in settings if key.endswith(("size", "layers", "heads", "n_embeddings"))
    }
    (tmp_path / "config.json").write_text(json.dumps(sizes))
    write_word_pieces(tokenizer, tmp_path / "vocab.txt")
    model = load_model(locate(tmp_path))
    assert type(model.module) is transformers.BertForSequenceClassification and model.headless
    assert_same(model, classifier, tokenizer)


def test_ernie_2_is_stock_with_or_without_its_head(tmp_path):
    module, tokenizer = make_tiny("ernie")
    folder = save_tiny(tmp_path, "ernie")
    assert not locate(folder).takes_entities
    assert_same(load_model(locate(folder)), module, tokenizer)
    transformers.AutoModel.from_pretrained(folder).save_pretrained(folder)
    assert "lacks the weights that predict words" in load_model(locate(folder)).headless


@pytest.fixture
def luke():
    rules = json.loads(make_tokenizer("roberta").backend_tokenizer.to_str())["model"]
    tokenizer = transformers.LukeTokenizer(
        vocab=rules["vocab"],
        merges=list(map(tuple, rules["merges"])),
        entity_vocab={title: row for row, title in enumerate(ENTITIES)},
    )
    module = make_tiny("luke", tokenizer=tokenizer, entity_emb_size=16)[0]
    module.lm_head.decoder.weight.copy_(module.get_input_embeddings().weight)
    module.lm_head.decoder.bias.normal_()
    return module, tokenizer


def assert_links_as_luke_does(model, module, tokenizer):
    wanted = tokenizer(
        TEXT, entity_spans=[(15, 21), (29, 37)], entities=["Turkey", "New York"], return_tensors="pt"
    )
    inputs = dict(model.tokenizer([TEXT, "Rome"], padding=True, return_tensors="pt"))
    places = [row[row >= 0].tolist() for row in wanted["entity_position_ids"][0]]
    named = model.entity_input.entities[0].named(["Turkey", "New York"])
    links = [[Link(at[0], at[-1] + 1, found) for at, found in zip(places, named, strict=True)], []]
    arguments = model.entity_input.arguments(inputs["input_ids"], inputs["attention_mask"], links)
    logits = model.module(**inputs | arguments).logits
    torch.testing.assert_close(logits[:1], module(**wanted).logits, atol=1e-4, rtol=0)
    assert (logits[0] - model.module(**inputs).logits[0]).abs().max() > 1e-2
    alone = model.module(**model.tokenizer("Rome", return_tensors="pt")).logits[0]
    torch.testing.assert_close(logits[1, : len(alone)], alone, atol=1e-4, rtol=0)
    assert model.entity_input.arguments(inputs["input_ids"], inputs["attention_mask"], [[], []]) == {}
    assert not model.headless and list(model.entity_input.entities[0].rows) == [4, 5, 6, 7]


@pytest.mark.parametrize("omitted", [(), ("lm_head.decoder.", "entity_predictions.")])
def test_luke_takes_entities_and_gets_its_output_matrix(tmp_path, luke, omitted):
    module, tokenizer = luke
    module.config.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    weights = {key: tensor for key, tensor in module.state_dict().items() if not key.startswith(omitted)}
    torch.save(weights, tmp_path / "pytorch_model.bin")
    # The Hub's checkpoints have the entities in a file of their own.
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    (tmp_path / "entity_vocab.json").write_text(json.dumps(settings.pop("entity_vocab")))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    model = load_model(locate(tmp_path))
    assert_links_as_luke_does(model, module, tokenizer)
    model.trainable_copy().module.save_pretrained(tmp_path / "saved")
    model.tokenizer.save_pretrained(tmp_path / "saved")
    assert_links_as_luke_does(load_model(locate(tmp_path / "saved")), module, tokenizer)

    (tmp_path / "entity_map.txt").write_text("New York\tQ60\nOslo\tQ585\n")
    (entities,) = load_model(locate(tmp_path, knowledge=[tmp_path / "entity_map.txt"])).entity_input.entities
    assert (entities.with_id("Q60"), entities.with_id("Q585")) == (5, None)


def test_an_early_luke_archive_gets_the_second_mask_entity(tmp_path, luke):
    module, tokenizer = luke
    weights = {key.removeprefix("luke."): tensor for key, tensor in module.state_dict().items()}
    for key in [key for key in weights if len(weights[key]) == len(ENTITIES)]:
        weights[key] = torch.cat([weights[key][:3], weights[key][4:]])
    folder, base = tmp_path / "luke", save_tiny(tmp_path / "base", "roberta")
    folder.mkdir()
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "metadata.json").write_text(json.dumps({"model_config": module.config.to_dict()}))
    (folder / "entity_vocab.tsv").write_text(
        "".join(f"{title}\t1\n" for title in ENTITIES if title != "[MASK2]")
    )
    model = load_model(locate(folder, None, str(base)))
    assert_links_as_luke_does(model, module, tokenizer)


def test_cokebert_on_roberta_asks_its_graph_from_the_end_token(shared, tmp_path):
    fixture, base = shared / "checkpoints/cokebert_v1", shared / "checkpoints/kepler/roberta-base"
    weights = read_weights(fixture / "DKPLM_BERTbase_2layer/pytorch_model.bin")
    for key in [key for key in weights if len(weights[key]) == 38]:
        weights[key] = weights[key].repeat_interleave(2, dim=0)[:66]
    weights["bert.embeddings.token_type_embeddings.weight"] = torch.zeros(1, 16)
    torch.save(weights, tmp_path / "pytorch_model.bin")
    config = json.loads((fixture / "DKPLM_BERTbase_2layer/ernie_config.json").read_text())
    (tmp_path / "ernie_config.json").write_text(json.dumps(config | {"vocab_size": 66, "type_vocab_size": 1}))
    model = load_model(locate(tmp_path, None, str(base), knowledge=[fixture / "kg_embed"]))
    body, seen = model.module.bert, {}
    body.embeddings.position_embeddings.register_forward_pre_hook(
        lambda _, given: seen.update(places=given[0])
    )
    body.encoder.layer[4].register_forward_hook(lambda _, __, states: seen.update(states=states))
    body.word_graph_attention.register_forward_pre_hook(lambda _, given: seen.update(context=given[0]))
    inputs = model.tokenizer([" paris is in france", " rome"], padding=True, return_tensors="pt")
    links = [[Link(1, 2, ((0, 1.0),))]] * 2
    body(**inputs, **model.entity_input.arguments(inputs["input_ids"], inputs["attention_mask"], links))
    assert torch.equal(seen["context"], seen["states"][[0, 1], [5, 2]])
    assert (seen["places"][0, 0], body.embeddings.LayerNorm.eps) == (0, 1e-5)


def test_archives_folders_and_files_are_one_model(ernie, tmp_path):
    archive = shutil.make_archive(tmp_path / "ernie_base", "gztar", ernie, "ernie_base")
    table = shutil.make_archive(tmp_path / "kg_embed", "zip", ernie, "kg_embed")
    packed = locate(archive, knowledge=[table])
    assert (packed.name, packed.takes_entities) == ("ernie_base", True)
    assert load_model(packed).entity_input.entities[0].with_id("Q142") == 1
    single = locate(ernie / "ernie_base/pytorch_model.bin", knowledge=list((ernie / "kg_embed").iterdir()))
    assert packed.fingerprint == single.fingerprint == locate(ernie).fingerprint
    assert packed.folder.stat().st_ino == locate(archive).folder.stat().st_ino


def test_a_hugging_face_folder_may_be_an_archive(tiny_bert, tmp_path):
    archive = shutil.make_archive(tmp_path / "bert", "tar", tiny_bert.parent, tiny_bert.name)
    assert locate(archive).fingerprint == locate(tiny_bert).fingerprint


def test_training_state_beside_the_weights_is_not_opened(ernie):
    before = locate(ernie).fingerprint
    torch.save(Marker(ernie / "ran"), ernie / "ernie_base/training_args.bin")
    assert locate(ernie).fingerprint == before


def test_the_fingerprint_covers_side_files_and_the_base(ernie, shared, tmp_path):
    seen = {locate(ernie).fingerprint, locate(ernie / "ernie_base").fingerprint}
    for file in [
        *(ernie / "kg_embed").iterdir(),
        ernie / "ernie_base/vocab.txt",
        ernie / "ernie_base/ernie_config.json",
    ]:
        file.write_bytes(file.read_bytes() + b"\n")
        seen.add(locate(ernie).fingerprint)
    kepler = shared / "checkpoints/kepler"
    base = shutil.copytree(kepler / "roberta-base", tmp_path / "base", copy_function=shutil.copyfile)
    for _ in range(2):
        seen.add(locate(kepler / "model.pt", None, str(base)).fingerprint)
        (base / "merges.txt").write_text("")
    assert len(seen) == 9


def test_without_side_files_there_are_no_entities(ernie):
    assert not load_model(locate(ernie / "ernie_base")).entity_input.entities[0].rows


def test_knowledge_that_would_go_unused_is_refused(ernie, tiny_bert, tmp_path):
    model, table = ernie / "ernie_base", ernie / "kg_embed"
    assert "--inject" in refusal(tiny_bert, knowledge=[table])
    with pytest.raises(KnowprobeError, match="absent, which does not exist"):
        knowprobe.run(model, knowledge=tmp_path / "absent", output=tmp_path / "run")
    assert "also needs entity2id.txt" in refusal(model, knowledge=[table / "entity2vec.vec"])
    assert "no side file of ERNIE" in refusal(model, knowledge=[table, ernie / "case.json"])
    assert "--base-model is for" in refusal(model, None, str(tiny_bert))


def test_a_folder_with_two_models_or_a_cut_off_one_is_refused(ernie, shared):
    assert "several models" in refusal(shared / "checkpoints/k_bert")
    assert "no known layout" in refusal(ernie / "case.json")
    file = ernie / "ernie_base/pytorch_model.bin"
    for length in (-100, 500):
        file.write_bytes(file.read_bytes()[:length])
        assert f"{file} is cut off" in refusal(ernie)


@pytest.mark.parametrize("name", ["../outside", "inner/../../outside", "{}/outside"])
def test_no_archive_writes_outside_its_folder(tmp_path, monkeypatch, name):
    monkeypatch.setenv("KNOWPROBE_CACHE", str(tmp_path / "cache"))
    name = name.format(tmp_path)
    with (
        tarfile.open(tmp_path / "model.tar.gz", "w:gz") as tar,
        zipfile.ZipFile(tmp_path / "model.zip", "w") as other,
    ):
        tar.addfile(tarfile.TarInfo(name), io.BytesIO())
        other.writestr(name, "")
    assert all("outside its folder" in refusal(tmp_path / file) for file in ("model.tar.gz", "model.zip"))
    assert not list(tmp_path.rglob("outside"))


@pytest.mark.parametrize("packing", ["gz", "xz", "bz2"])
def test_an_archive_that_is_damaged_within_is_refused(ernie, tmp_path, packing):
    file = tmp_path / f"model.tar.{packing}"
    with tarfile.open(file, f"w:{packing}") as tar:
        tar.add(ernie / "ernie_base", "ernie_base")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0xFF
    file.write_bytes(content)
    assert "is cut off or damaged" in refusal(file)


def test_no_pickle_runs_code(tmp_path):
    class Storage:
        def __reduce__(self):
            return torch.storage._load_from_bytes, ((tmp_path / "model.pt").read_bytes(),)

    torch.save({"model": Marker(tmp_path / "ran")}, tmp_path / "model.pt")
    assert "would run code" in refusal(tmp_path / "model.pt")
    for content in (Marker(tmp_path / "ran"), Storage()):
        (tmp_path / "table.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(KnowprobeError, match=r"table\.pkl"):
            read_plain(tmp_path / "table.pkl")
    assert not (tmp_path / "ran").exists()


def test_a_package_adds_a_format(tmp_path, monkeypatch, tiny_bert):
    (tmp_path / "own_format.py").write_text(
        "import transformers\n"
        "from knowprobe.models.keplm.release import Loaded, Release\n"
        "def recognises(download):\n"
        "    return 'own' in download.shapes\n"
        "def read(download):\n"
        "    base = download.base(weights=True).folder\n"
        "    classes = transformers.BertForMaskedLM, transformers.AutoTokenizer\n"
        "    return Release('Own', lambda: Loaded(*(it.from_pretrained(base) for it in classes)))\n"
    )
    (tmp_path / "own-1.dist-info").mkdir()
    (tmp_path / "own-1.dist-info/entry_points.txt").write_text("[knowprobe.formats]\nown = own_format\n")
    monkeypatch.syspath_prepend(tmp_path)
    torch.save({"own": torch.zeros(1)}, tmp_path / "own.pt")
    checkpoint = locate(tmp_path / "own.pt", None, str(tiny_bert))
    assert checkpoint.release.system == "Own"
    assert_same(load_model(checkpoint), *make_tiny("bert"))


def test_finding_a_release_needs_no_torch(ernie):
    code = f"from knowprobe.models.loading.checkpoint import locate; locate({str(ernie)!r}).fingerprint"
    code += "; import sys; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
