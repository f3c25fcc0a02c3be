"""The keys of a Session's records. They are built and read here alone.

A key follows from a record's place in its Task, so work that runs again finds what it did before.
Stored Tasks depend on these exact forms: with another spelling, a parked Task would not find its
payment, and would pay again.

    TASK/N        an *operation*: the Task's Nth decision, call, event or check
    TASK/N+2      the second call of decision N. The first call shares the decision's key
    TASK/N.M      the Mth operation of the sub-agent that call N asked
    TASK/N~S      the summary that operation N needed, of all before record S
    TASK.N        the Task's Nth Turn

A record's key is one of those, then a word, and then an attempt's number if it has one.
"""

from typing import NamedTuple


def operation(task: str, scope: str, number: int) -> str:
    """`scope` is the call that a sub-agent answers, or empty for the Task's own agent."""
    return f"{scope}.{number}" if scope else f"{task}/{number}"


def call(decision: str, index: int) -> str:
    return f"{decision}+{index + 1}" if index else decision


def summary(operation: str, start: int) -> str:
    return f"{operation}~{start}"


def is_first(operation: str) -> bool:
    """Whether nothing in the Task came before it."""
    return step_of(operation) == "1"


def is_within(operation: str, call: str) -> bool:
    """Whether it belongs to the sub-agent that `call` asked, or to one below that."""
    return operation.startswith(f"{call}.")


def scope_of(operation: str) -> str:
    return operation.rpartition(".")[0]


def step_of(operation: str) -> str:
    """Its number, for people to read."""
    return operation.partition("/")[2]


def task_of(operation: str) -> str:
    return operation.partition("/")[0]


def belongs_to(key: str, task: str) -> bool:
    return key.startswith(task)


class Place(NamedTuple):
    operation: str
    attempt: int | None


def place_of(key: str) -> Place:
    """Where the record of an operation belongs."""
    task, step, _word, *numbers = key.split("/")
    return Place(f"{task}/{step}", int(numbers[0]) if numbers else None)


# A Turn


def opened(turn: str) -> str:
    return f"{turn}/open"


def user_message(turn: str) -> str:
    return f"{turn}/said"


def question(turn: str) -> str:
    return f"{turn}/question"


def answer(turn_or_call: str) -> str:
    return f"{turn_or_call}/answer"


def notice(turn: str, topic: str) -> str:
    return f"{turn}/notice/{topic}"


def run_report(turn: str) -> str:
    return f"{turn}/run"


def closed(turn: str) -> str:
    return f"{turn}/close"


# A decision


def model_request(operation: str, attempt: int) -> str:
    return f"{operation}/request/{attempt}"


def delta(operation: str, attempt: int, batch: int) -> str:
    return f"{operation}/delta/{attempt}/{batch}"


def model_response(operation: str, attempt: int) -> str:
    return f"{operation}/response/{attempt}"


def response_to(request: str) -> str:
    place = place_of(request)
    assert place.attempt is not None
    return model_response(place.operation, place.attempt)


def late_response(operation: str, attempt: int) -> str:
    return f"{operation}/late_response/{attempt}"


def trim(operation: str, start: int) -> str:
    return f"{operation}/trim/{start}"


def step_report(operation: str) -> str:
    return f"{operation}/step"


def correction(operation: str) -> str:
    return f"{operation}/correction"


def completion_check(operation: str) -> str:
    return f"{operation}/check"


def event(operation: str) -> str:
    return f"{operation}/event"


# A call


def approval(call: str, number: int) -> str:
    """A call is approved again if what it would run has changed."""
    return f"{call}/approval" if number == 1 else f"{call}/approval/{number}"


def denial(call: str) -> str:
    return f"{call}/denial"


def twin(call: str) -> str:
    return f"{call}/twin"


def claim(call: str, attempt: int) -> str:
    return f"{call}/call/{attempt}"


def sub_agent_request(call: str) -> str:
    return f"{call}/request"


def body_exit(call: str, attempt: int) -> str:
    return f"{call}/exit/{attempt}"


def review(call: str, attempt: int) -> str:
    return f"{call}/review/{attempt}"


def outcome(call: str) -> str:
    return f"{call}/result"


def content(call: str, index: int) -> str:
    return f"{call}/content/{index}"


def late_result(call: str, attempt: int) -> str:
    return f"{call}/late/{attempt}"


# A model names a long result by a reference. That holds the start of the Task's ID, so that one left
# over from another Task finds nothing.
_TAG = 4


def reference(call: str) -> str:
    return f"r{step_of(call)}-{call[:_TAG]}"


def call_referred_to(reference: str, task: str) -> str | None:
    step, _, tag = reference.strip().lower().removeprefix("r").partition("-")
    is_step = step.replace(".", "").replace("+", "").isdecimal()
    return f"{task}/{step}" if is_step and tag == task[:_TAG] else None


# The Session


def prefix(digest: str) -> str:
    return f"prefix/{digest}"


def image(digest: str) -> str:
    return f"image/{digest}"


def request_id(given: str) -> str:
    return f"request/{given}"


def grant(request_id: str) -> str:
    return f"grant/{request_id}"


def cancel(task_or_run: str) -> str:
    return f"cancel/{task_or_run}"


def refused_signal(run: str, number: int) -> str:
    return f"refused/{run}/{number}"
