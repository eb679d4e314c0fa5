"""Defines the back end for a transformers or knowledge-enhanced model that runs in this process."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from knowprobe import garbage_collection
from knowprobe.backends.base import Backend, PreparedChunk, Query
from knowprobe.config import RunConfig
from knowprobe.data.cache import file_digest
from knowprobe.data.facts import Fact
from knowprobe.errors import KnowprobeError
from knowprobe.hashing import digest
from knowprobe.knowledge.options import VERSION
from knowprobe.models.loading.checkpoint import Checkpoint, locate, name_of
from knowprobe.models.loading.hub_kernels import asks_for_hub_kernels
from knowprobe.requests import Answer, Encode, Request
from knowprobe.results.record import DEQUANTISED, ModelRecord, series_fields
from knowprobe.results.summary import COVERAGE_COLUMNS
from knowprobe.results.wording import parameters
from knowprobe.runner.progress import Advance, Reporter

if TYPE_CHECKING:
    from knowprobe.engine.rescoring import Precision
    from knowprobe.models.loading.custom_model import CustomModel
    from knowprobe.models.loading.in_memory import InMemory
    from knowprobe.models.model import Model


class LocalBackend(Backend):
    """Answers requests with a model that runs in this process.

    `model` is a Hub id, a path or a loaded model. Its files are found and hashed here, without importing
    torch, and are loaded only by `loaded`. For a model that is being trained, `in_training` has the training
    run's folder and the step.
    """

    _model: "Model"

    def __init__(self, model: Any, config: RunConfig, in_training: tuple[Path, int] | None = None) -> None:
        self._config, self._knowledge, self._in_training = config, config.knowledge_options, in_training
        self._checkpoint = checkpoint = _find(model, config)
        self._has_knowledge = bool(checkpoint.takes_entities or self._knowledge.method)
        if not self._has_knowledge and (config.wrong_links or not config.entities):
            raise KnowprobeError(
                f"{checkpoint.name} has no entity input and nothing is injected, "
                "so there are no links to ablate."
            )
        name = "{.name}/step-{}".format(*in_training) if in_training else checkpoint.name
        self.name = name + self._knowledge.label
        fingerprint = checkpoint.fingerprint
        may_fetch_kernels = config.loader or (
            isinstance(checkpoint, Checkpoint) and checkpoint.stays_quantised
        )
        if may_fetch_kernels and asks_for_hub_kernels():
            fingerprint = digest(fingerprint, "Hub kernels")
        self.fingerprint = self._with_knowledge(fingerprint)
        self.precision = "as-stored" if checkpoint.stays_quantised else config.precision
        self.source_folder = checkpoint.folder

    @property
    def identity(self) -> str:
        """The fingerprint, without a loaded model's config, which saving changes in one process alone."""
        own = self._checkpoint
        return self.fingerprint if isinstance(own, Checkpoint) else self._with_knowledge(own.weights_digest)

    @property
    def position(self) -> dict[str, Any]:
        training, step = self._in_training or (None, None)
        folder = self.source_folder and self.source_folder.resolve()
        if folder and (step := step_of(folder)) is not None:
            training = folder.parent
        # Pythia and OLMo publish their checkpoints as revisions such as "step1000".
        elif found := re.match(r"step[-_]?(\d+)\b", self._config.revision or ""):
            return {"series": self._checkpoint.name + self._knowledge.label, "step": int(found[1])}
        if not training or step is None:
            return {}
        fields = series_fields(training)
        return {**fields, "series": fields["series"] + self._knowledge.label, "step": step}

    @contextmanager
    def loaded(self, reporter: Reporter) -> Iterator[None]:
        checkpoint = self._checkpoint
        if checkpoint.stays_quantised:
            reporter.note(f"{self.name} is quantised ({checkpoint.quantization}), so --precision is ignored.")
        reporter.note(f"Loading {self.name}")
        if self._is_gguf:
            reporter.note(
                "Its weights are dequantised to fp32. To score llama.cpp's own arithmetic, serve it."
            )
        self._knowledge.source  # noqa: B018 - this checks the knowledge files before the model is loaded
        with ExitStack() as stack:
            with garbage_collection.paused():
                from knowprobe.engine.devices import true_fp32
                from knowprobe.engine.tensor_cores import two_terms_for_fp32
                from knowprobe.models.library_errors import memory_errors, quiet
                from knowprobe.models.loading.injection import with_knowledge

                model = self._load(stack)
            stack.enter_context(true_fp32())
            self._model = model = with_knowledge(model, self._knowledge)
            stack.enter_context(two_terms_for_fp32(self.precision != "fp32"))
            self.device = str(model.device)
            size = f"{parameters(model.parameters)} parameters"
            reporter.note(f"{model.family.capitalize()} model with {size}, on {self.machine()['device']}")
            with quiet(), memory_errors():
                yield
            for sentence in model.slow_paths:
                reporter.note(sentence)
        del self._model  # A judge may need the memory.

    def _load(self, stack: ExitStack) -> "Model":
        """Load the checkpoint, or borrow the caller's model until the stack is closed."""
        from knowprobe.models.loading.load import load_model

        config, checkpoint = self._config, self._checkpoint
        if not isinstance(checkpoint, Checkpoint):
            return stack.enter_context(checkpoint.opened(config.batch_size))
        return load_model(
            checkpoint,
            device=config.device,
            batch_size=config.batch_size,
            trust_remote_code=config.trust_remote_code,
        )

    def check(self, request: Request) -> None:
        self._model.check(request)

    def cost(self, request: Request) -> float:
        return self._model.cost(request)

    def cost_after(self, request: Request, earlier: Request) -> float:
        return self._model.cost_after(request, earlier)

    def augment(self, request: Request, fact: Fact) -> Request:
        return self._model.injector.request(request, fact)

    def text_of(self, request: Request) -> str:
        return self._model.text_of(request)

    def coverage(self, facts: Iterable[Fact]) -> dict[str, pa.Array]:
        if not self._model.injector.counts_links:
            return {}
        found = [self._model.injector.coverage(fact) for fact in facts]
        return {
            name: pa.array([getattr(it, name) for it in found], type_)
            for name, type_ in COVERAGE_COLUMNS.items()
        }

    def initial_state(self, cost: float) -> "Precision | None":
        precision = self._model.precision(self.precision, cost)
        return precision if precision.rescores else None

    def prepare(self, queries: Sequence[Query]) -> PreparedChunk:
        from knowprobe.models.encoder import encode

        model, requests = self._model, [request for _, own in queries for request in own]
        if isinstance(requests[0], Encode):
            return lambda state, advance: (
                [[it] for it in encode(model, cast(list[Encode], requests), advance)],
                None,
            )
        job = model.prepare(requests)

        def run(state: "Precision | None", advance: Advance) -> tuple[list[list[Answer]], "Precision"]:
            answers, measured = job(state or model.precision(self.precision, 0), advance)
            return [[answers[request] for request in own] for _, own in queries], measured

        return run

    def local_model(self) -> "Model":
        return self._model

    def describe(self) -> ModelRecord:
        return ModelRecord(
            name=self.name,
            fingerprint=self.fingerprint,
            family=self._model.family,
            architecture=self._model.architecture,
            parameters=self._model.parameters,
            revision=self._checkpoint.revision,
            quantization=DEQUANTISED if self._is_gguf else self._checkpoint.quantization,
            flags=(*self._flags(), *self._knowledge.flags),
            **self.position,
        )

    def versions(self) -> dict[str, str]:
        return {name: version(name) for name in ("torch", "transformers")}

    def machine(self) -> dict[str, Any]:
        from knowprobe.engine import devices

        device = self._model.device
        return {"device": devices.describe(device), "peak_memory": devices.peak_memory(device)}

    @property
    def _is_gguf(self) -> bool:
        return isinstance(self._checkpoint, Checkpoint) and self._checkpoint.is_gguf

    def _with_knowledge(self, fingerprint: str) -> str:
        """Add to a hash of the model whatever decides the knowledge that it gets."""
        if not self._has_knowledge:
            return fingerprint
        asked = self._knowledge
        # A file's ending decides how it is read.
        files = sorted((file_digest(it), it.suffix.casefold()) for it in asked.files if asked.method)
        return digest(fingerprint, VERSION, asked.inject, files, asked.entities, asked.wrong_links)

    def _flags(self) -> Iterator[str]:
        """Yield the command-line options that loaded the model, without the folders of their files."""
        loader, base = self._config.loader, self._config.base_model
        if loader:
            yield from ("--loader", Path(loader).name)
        if base and isinstance(self._checkpoint, Checkpoint) and self._checkpoint.found:
            folder = Path(base).expanduser()
            yield from ("--base-model", name_of(folder) if folder.is_dir() else base)


def _find(model: Any, config: RunConfig) -> "Checkpoint | InMemory | CustomModel":
    """Find the model's files or inspect the loaded model, and refuse settings that do not go with it."""
    side_files, is_loaded = config.knowledge_options.side_files, not isinstance(model, str | PathLike)
    if is_loaded and (config.device or config.revision or config.base_model or config.loader):
        raise KnowprobeError(
            "A loaded model runs as it is. Leave out device, revision, base_model and loader."
        )
    if is_loaded and side_files:
        raise KnowprobeError("A loaded model takes no side files. knowledge= goes with inject=.")
    if config.loader and (config.revision or config.base_model):
        raise KnowprobeError("--loader loads the model itself. Leave out --revision and --base-model.")
    if not is_loaded and config.tokenizer is not None:
        raise KnowprobeError("tokenizer= goes with a loaded model. A checkpoint brings its own.")
    if not is_loaded and not config.loader:
        return locate(model, config.revision, config.base_model, knowledge=side_files)
    from knowprobe.models.loading.custom_model import CustomModel
    from knowprobe.models.loading.in_memory import InMemory

    if config.loader:
        return CustomModel.by_loader(config.loader, str(model), side_files, config.device)
    is_adapter = config.tokenizer is None and hasattr(model, "tokenizer")
    return CustomModel(model) if is_adapter else InMemory(model, config.tokenizer)


def step_of(folder: Path) -> int | None:
    """Return the step in a folder name such as `checkpoint-500`, or None for any other name."""
    found = re.fullmatch(r"checkpoint-(\d+)", folder.name)
    return int(found[1]) if found else None
