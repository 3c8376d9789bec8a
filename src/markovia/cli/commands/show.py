"""`markovia show`."""

from ...formats.destination import write_output
from ..console import print_json, print_sections
from ..options import Horizon, JsonFlag, ModelPath


def run_show(
    model_path: ModelPath, /, *, horizon: Horizon = None, as_json: JsonFlag = False
) -> None:
    """Print a model's parameters."""
    from ...core.serialization import format_document, load
    from ...models.horizons import predict_horizon, summarize_horizon
    from ..summaries import summarize_long_run

    model = load(model_path)
    predictions = predict_horizon(model, horizon)
    if not as_json:
        summary = model.summary() if hasattr(model, "summary") else model
        print_sections(
            summary, summarize_long_run(model), summarize_horizon(model, horizon, predictions)
        )
    elif predictions:
        print_json(predictions)
    else:
        write_output([format_document(model)])
