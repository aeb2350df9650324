"""The HTTP API."""

import hmac
import time
import traceback
from importlib.metadata import version
from typing import Any, Literal

import msgspec
from litestar import Litestar, Request, Response, delete, get, post, put
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.exceptions import HTTPException, NotAuthorizedException, PermissionDeniedException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.datastructures import ResponseSpec
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import FromQuery
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from planogram.errors import InputError
from planogram.progress import note
from planogram.serving import metrics
from planogram.serving.messages import (
    MAX_BODY_BYTES,
    ConflictError,
    DecideRequest,
    Decision,
    FeedbackRequest,
    Receipt,
    Text,
    UnreadableError,
    decode,
)
from planogram.serving.releases import Plan, Release
from planogram.serving.store import StoreError
from planogram.serving.worker import Settings, Worker

AnyRequest = Request[Any, Any, State]
_REQUESTS = (DecideRequest, FeedbackRequest, Plan)


class Problem(msgspec.Struct):
    detail: str


class Health(msgspec.Struct):
    """Pages are served in either status; "degraded" means without history."""

    status: Literal["ok", "degraded"]
    release: str | None


class Forgotten(msgspec.Struct):
    user_id: str


_ERRORS = {
    status: ResponseSpec(Problem, generate_examples=False, description=meaning)
    for status, meaning in {
        400: "The body is not JSON.",
        401: "The token is missing or wrong.",
        409: "The request contradicts an earlier one.",
        413: f"The body is over {MAX_BODY_BYTES >> 20} MiB.",
        422: "A field is wrong, or past a limit.",
        503: "The request could not be recorded. Send it again.",
    }.items()
}


class _TypedRequest(AnyRequest):
    async def json(self) -> Any:
        """Decode straight to the handler's type, as the in-process API does."""
        wanted = self.route_handler.parsed_fn_signature.parameters["data"].annotation
        return decode(await self.body(), wanted)


def create_app(settings: Settings) -> Litestar:
    worker = Worker(settings)
    decider = worker.decider
    deciding, recording = metrics.SECONDS.labels("decide"), metrics.SECONDS.labels("feedback")
    expected = f"Bearer {settings.token}".encode()

    async def admit(connection: ASGIConnection[Any, Any, Any, Any], _: object) -> None:
        headers = dict(connection.scope["headers"])
        if settings.token and not hmac.compare_digest(headers.get(b"authorization", b""), expected):
            detail = "Send the server's token in the header `Authorization: Bearer TOKEN`."
            raise NotAuthorizedException(detail, headers={"WWW-Authenticate": "Bearer"})
        # Any page open in a browser on this machine can reach loopback.
        if not settings.token and b"origin" in headers:
            raise PermissionDeniedException("Web pages may not call a server that has no token.")

    guarded: dict[str, Any] = {"guards": [admit], "responses": _ERRORS, "status_code": 200}
    if settings.token:
        guarded["security"] = [{"token": []}]

    # Deciding is all computation, so it runs on the event loop: threads would only take turns.
    @post("/v1/decide", **guarded)
    async def decide(data: DecideRequest) -> Decision:
        """Choose a page's layout and the order of its items."""
        start = time.perf_counter()
        decision = decider.decide(data)
        deciding.observe(time.perf_counter() - start)
        return decision

    @post("/v1/feedback", **guarded)
    async def feedback(data: FeedbackRequest) -> Receipt:
        """Record what came of a page."""
        start = time.perf_counter()
        receipt = decider.feedback(data)
        recording.observe(time.perf_counter() - start)
        return receipt

    @delete("/v1/users", sync_to_thread=True, **guarded)
    def forget(user_id: FromQuery[Text]) -> Forgotten:
        """Delete a user's state, and stop using what the models remember of them."""
        decider.forget(user_id)
        return Forgotten(user_id)

    @get("/v1/release", sync_to_thread=True, **guarded)
    def release() -> Release:
        """The models that are live."""
        return worker.release()

    @put("/v1/release", sync_to_thread=True, **guarded)
    def roll_out(data: Plan) -> Release:
        """Put other models live. If one is broken, nothing changes."""
        return worker.roll_out(data)

    @post("/v1/release/rollback", sync_to_thread=True, **guarded)
    def roll_back() -> Release:
        """Go back to the release before the live one."""
        return worker.roll_back()

    @get("/healthz")
    async def health() -> Health:
        return Health("ok" if worker.store_is_up else "degraded", decider.lineup.release)

    @get("/metrics", media_type="text/plain", sync_to_thread=True, **guarded)
    def scrape() -> Response[str]:
        """Prometheus metrics, summed over the workers."""
        decider.flush_metrics()
        return Response(metrics.exposition().decode(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @get("/openapi.json", include_in_schema=False)
    async def openapi() -> dict[str, Any]:
        # Litestar's schemas lose the limits inside unions and lists, which msgspec's keep.
        document: dict[str, Any] = app.openapi_schema.to_schema()
        exact = msgspec.json.schema_components(
            _REQUESTS, ref_template="#/components/schemas/{name}"
        )
        document["components"]["schemas"] |= exact[1]
        return document

    app = Litestar(
        [decide, feedback, forget, release, roll_out, roll_back, health, scrape, openapi],
        request_class=_TypedRequest,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: _problem},
        logging_config=None,
        on_startup=[worker.start],
        on_shutdown=[worker.stop],
        openapi_config=OpenAPIConfig(
            title="planogram",
            version=version("planogram"),
            use_handler_docstrings=True,
            render_plugins=[JsonRenderPlugin()],
            components=Components(
                security_schemes={"token": SecurityScheme("http", scheme="bearer")}
            ),
        ),
    )
    return app


def _problem(_: AnyRequest, error: Exception) -> Response[Problem]:
    headers = None
    match error:
        case UnreadableError():
            status, detail = 400, str(error)
        case ConflictError():
            status, detail = 409, str(error)
        case InputError():
            status, detail = 422, str(error)
        case HTTPException(status_code=413):
            status, detail = 413, f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB."
        case HTTPException():
            status, detail, headers = error.status_code, error.detail, error.headers
        case StoreError() | OSError():
            status, detail = 503, f"The request could not be recorded: {error}. Send it again."
        case _:
            note("".join(traceback.format_exception(error)))
            status, detail = 500, "The server failed; its standard error has the cause."
    metrics.REFUSED.labels(status).inc()
    return Response(Problem(detail), status_code=status, headers=headers)
