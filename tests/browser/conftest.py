import pytest_asyncio
from browsing import chromium, new_page


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    async with chromium() as running:
        yield running


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser):
    async with new_page(browser) as opened:
        yield opened
