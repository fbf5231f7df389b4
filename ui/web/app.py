"""Puts the routes, the page's files and the security checks together."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from ... import __version__
from ...domain.errors import InterlockError
from ...harness import internals
from ..present.advice import left_out_by_page
from .controls import add_controls
from .replies import Json, refusal, status_of
from .security import MAX_BODY, SecurityMiddleware
from .service import Service, error_text
from .shapes import Error, shape
from .views import add_views

_MEDIA = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_ERRORS = {
    400: "Wrong usage or settings. Nothing changed.",
    401: "The token is missing or wrong.",
    403: "The Host or Origin header is not this server's.",
    404: "No such thread, request, call or message.",
    409: "The id is spent, or the thread is busy. Nothing changed.",
    413: f"The body is larger than {MAX_BODY >> 20} MiB, or is an image that is too large.",
    422: "The body or a parameter is malformed.",
    503: "The store cannot be used, or the server is closing.",
}


def build_app(service: Service, token: str) -> ASGIApp:
    async def failed(_: Request, error: Exception) -> Response:
        status, text = status_of(error), error_text(error)
        if status == 500:
            text = internals.settings(service.harness).masked(text)
            service.warn(text)
        return refusal(status, text, advice=left_out_by_page(error))

    app = FastAPI(
        title="Interlock",
        version=__version__,
        description="Replies may gain fields and values. Clients must tolerate those that they do not know.",
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={
            HTTPException: _http_error,
            RequestValidationError: _malformed,
            InterlockError: failed,
            Exception: failed,
        },
    )
    errors: dict[int | str, dict[str, Any]] = {
        status: {"description": text, "model": shape(Error)} for status, text in _ERRORS.items()
    }
    # The middleware checks the token. This dependency only declares it in OpenAPI.
    api = APIRouter(
        prefix="/api",
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses=errors,
        generate_unique_id_function=lambda route: route.name,
    )
    add_views(api, service)
    add_controls(api, service)
    # `include_router` would build each route again at the first request, with warnings muted in a way that the thread
    # which loads LangGraph can undo (see owner/slow_imports.py).
    app.router.routes.extend(api.routes)

    async def openapi(_: Request) -> Response:
        return Json(app.openapi())

    app.add_route("/api/openapi.json", openapi, include_in_schema=False)

    files = _page_files()

    async def page(request: Request) -> Response:
        content, media_type = files[request.scope["path"]]
        return Response(content, media_type=media_type)

    for path in files:
        app.add_route(path, page, include_in_schema=False)
    return SecurityMiddleware(app, service, token, public=files)


def _page_files() -> dict[str, tuple[bytes, str]]:
    """Read once, by name, so that no request's path ever reaches the disk."""
    found = (file for file in Path(__file__).with_name("page").iterdir() if file.suffix in _MEDIA)
    files = {f"/page/{file.name}": (file.read_bytes(), _MEDIA[file.suffix]) for file in found}
    files["/"] = files.pop("/page/index.html")
    return files


async def _http_error(request: Request, error: HTTPException) -> Response:
    if error.status_code == 400:
        return refusal(400, "The body cannot be read as JSON in UTF-8.")
    text = f"There is no route {request.method} {request.scope['path'][:200]}. See /api/openapi.json."
    return refusal(error.status_code, text, headers=error.headers)


async def _malformed(_: Request, error: RequestValidationError) -> Response:
    faults = [
        "the body is not valid JSON"
        if fault["type"] == "json_invalid"
        else f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}"
        for fault in error.errors()[:5]
    ]
    return refusal(422, f"The request is malformed ({'; '.join(faults)}). See /api/openapi.json.")
