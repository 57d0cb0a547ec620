"""A web service that leaves its slow work to a worker, and never blocks its event loop."""

from typing import Annotated
from uuid import UUID

from celery_wire import BackendUnavailable, BrokerUnavailable
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse

from tasks import Document, Report, analyze

api = FastAPI()


@api.post("/reports", status_code=202)
async def request_report(document: Document) -> dict[str, str]:
    result = await analyze.adelay(document)
    return {"id": result.id}


@api.get("/reports/{task_id}")
async def read_report(task_id: UUID, wait: Annotated[float, Query(gt=0, le=60)] = 5) -> Report:
    try:
        return await analyze.AsyncResult(str(task_id)).aget(timeout=wait)
    except TimeoutError:
        # A result backend cannot tell a task that has not ended from an unknown id.
        raise HTTPException(404, "There is no such report yet") from None


@api.exception_handler(BrokerUnavailable)
@api.exception_handler(BackendUnavailable)
async def unavailable(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "Try again later"}, status_code=503)
