"""Small agents and tools that several test files use."""

import attrs
import trio

import kernel


@attrs.frozen
class Address:
    city: str = attrs.field(validator=attrs.validators.min_len(2))
    floor: int = attrs.field(default=0, validator=attrs.validators.ge(0))


async def echo(turn):
    """Says its input, or waits for ever on "hang"."""
    if turn.input.startswith("hang"):
        await trio.sleep_forever()
    await turn.say(turn.input)


def recording(ledger, **options):
    @kernel.tool(**options)
    async def effect(what: str) -> str:
        ledger.append(what)
        return f"did {what}"

    return effect


async def run(session, text="go", **options):
    return await session.wait(await session.send(text, **options))


async def raised(awaitable):
    """The name of the kernel error that it raises, or else its value."""
    try:
        return await awaitable
    except kernel.KernelError as error:
        return type(error).__name__
