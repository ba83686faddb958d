import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest

from roster.models import AuthenticationFailed, BadRequest, Outage, RateLimited, Refused, UsageLimited, ask
from roster.models._server_errors import ServerError, retry_after, spent_until
from tests.support.provider import Fault


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"message": "maximum context length is 8192"}, BadRequest),
        (413, {}, BadRequest),
        (422, {"detail": [{"msg": "bad"}]}, BadRequest),
        (429, {"message": "Request too large for gpt-4o on tokens per min"}, BadRequest),
        (401, {}, AuthenticationFailed),
        (403, {}, AuthenticationFailed),
        (404, "model 'x' not found", AuthenticationFailed),
        (301, None, AuthenticationFailed),
        (400, {"message": "API key not valid."}, AuthenticationFailed),
        (402, {}, UsageLimited),
        (429, {"code": "insufficient_quota"}, UsageLimited),
        (429, {"type": "rate_limit_error", "error_code": "enforced_spend_limit_reached"}, UsageLimited),
        (429, {"details": {"error_code": "contract_spend_limit_reached"}}, UsageLimited),
        (400, {"message": "Your credit balance is too low"}, UsageLimited),
        (429, {"message": "Rate limit reached. Add a payment method at /account/billing"}, RateLimited),
        (400, {"code": "content_filter"}, Refused),
        (408, {}, Outage),
        (503, {"message": "Loading model"}, Outage),
        (529, {}, Outage),
        (200, {"type": "overloaded_error"}, Outage),
        (200, {"type": "rate_limit_error"}, RateLimited),
        (200, {"code": 429}, RateLimited),
        (200, {"code": "insufficient_quota"}, UsageLimited),
        (200, {"type": "invalid_request_error"}, BadRequest),
        (200, "something else", Outage),
    ],
)
def test_each_error_gets_the_class_that_says_what_to_do(status, error, kind):
    for body in (error, {"error": error}, [{"error": error}]):
        assert type(ServerError(status, body).as_model_error("")) is kind


def test_retry_after_may_be_a_fraction_a_date_or_milliseconds():
    assert retry_after({"retry-after": "1.5"}) == 1.5
    assert retry_after({"retry-after": "9", "retry-after-ms": "250"}) == 0.25
    assert retry_after({"retry-after": formatdate(time.time() + 600, usegmt=True)}) == pytest.approx(
        600, abs=30
    )


@pytest.mark.parametrize(
    "value", ["0", "-3", "soon", "", "nan", "inf", "1e999", "Mon, 01 Jan 2001 00:00:00 GMT"]
)
def test_a_retry_after_that_makes_no_sense_is_ignored(value):
    assert retry_after({"retry-after": value}) is None


def test_a_reset_time_in_the_message_is_read():
    reset = time.strftime("%Y-%m-%d at %H:%M", time.gmtime(time.time() + 7200))
    message = f"You have reached your specified API usage limits. You will regain access on {reset} UTC."
    error = ServerError(400, {"message": message}).as_model_error("")
    assert isinstance(error, UsageLimited) and error.retry_after == pytest.approx(7200, abs=120)


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ([{"error": {"code": 429, "details": [{"@type": "RetryInfo", "retryDelay": "52.5s"}]}}], 52.5),
        ({"error": {"message": "Rate limit reached. Please try again in 1m2.5s."}}, 62.5),
        ({"error": {"message": "Please try again in 820ms."}}, 0.82),
        ({"error": {"message": "Please retry after 6 seconds."}}, 6),
        ({"error": {"message": "Slow down", "metadata": {"retry_after_seconds": 9}}}, 9),
        ({"error": {"message": "Slow down", "retry_after": -3}}, None),
    ],
)
def test_a_wait_that_the_body_names_is_honoured(error, seconds):
    assert ServerError(429, error).as_model_error("").retry_after == pytest.approx(seconds)


def test_a_rate_is_spent_until_the_last_reset_among_those_with_nothing_left():
    def rate(name, remaining, seconds):
        reset = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
        return {
            f"anthropic-ratelimit-{name}-remaining": remaining,
            f"anthropic-ratelimit-{name}-reset": reset,
        }

    headers = rate("requests", "0", 20) | rate("input-tokens", "0", 40) | rate("output-tokens", "5", 60)
    assert spent_until(headers) == pytest.approx(40, abs=5)
    assert spent_until({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "soon"}) is None


@pytest.mark.anyio
@pytest.mark.parametrize(("status", "kind"), [(429, RateLimited), (503, Outage), (401, AuthenticationFailed)])
async def test_an_sdks_error_in_a_users_model_is_classed_as_a_providers_is(server, provider, status, kind):
    import anthropic
    import openai

    async def own(request, emit):
        sdk = openai.AsyncOpenAI if provider == "openai" else anthropic.AsyncAnthropic
        async with sdk(base_url=server.url, api_key="k", max_retries=0) as client:
            api = client.chat.completions if provider == "openai" else client.messages
            await api.create(model="m", messages=[{"role": "user", "content": "hi"}], max_tokens=1)

    server.play(Fault(status, "not sk-0123456789", headers={"retry-after": "7"}))
    with pytest.raises(kind, match=r"not \[hidden\]") as caught:
        await ask(own, "hi")
    assert getattr(caught.value, "retry_after", 7) == 7
