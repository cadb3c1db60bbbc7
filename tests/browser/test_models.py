"""The voice menu of a server with several models."""

from browsing import in_the_browsers_loop, speak, visit
from playwright.async_api import expect

from fakes import fake
from servers import serving, spec_of
from tiny_qwen import clip

pytestmark = in_the_browsers_loop


async def test_each_voice_brings_its_models_languages_and_style(page):
    specs = [
        spec_of(fake(voices=["karl"], languages=["german"], instructions=False), "small"),
        spec_of(fake(voices=["ryan", "karl"]), "custom"),
        spec_of(fake(voices=[], task_type="VoiceDesign"), "design"),
        spec_of(fake(clones=True, voices=[], needs_clip=True, instructions=False), "base"),
    ]
    async with serving(specs) as server:
        form = {"data": {"name": "Ann", "consent": "yes"}, "files": {"audio_sample": clip(1)}}
        (await server.http.post("/v1/audio/voices", **form)).raise_for_status()
        await visit(page, server.url)
        groups = await page.locator("#voice optgroup").evaluate_all(
            "groups => groups.map(group => [group.label, ...[...group.children].map(option => option.value)])"
        )
        assert groups == [
            ["small", "small:karl"],
            ["custom", "ryan", "custom:karl"],
            ["design", "design:default"],
            ["Saved voices", "Ann"],
        ]
        cases = [("ryan", "custom", "", True), ("small:karl", "small", "german", False)]
        cases += [("design:default", "design", "", True), ("Ann", "base", "", False)]
        for voice, model, language, has_style in cases:
            await page.locator("#voice").select_option(voice)
            await expect(page.locator("#language")).to_have_value(language)
            await expect(page.locator("#style")).to_be_visible(visible=has_style)
            await speak(page, f"Hi {model}.")
            await server.until_idle()
            labels = {"model": model, "outcome": "complete"}
            assert server.service.metrics.registry.get_sample_value("talkwire_turns_total", labels) == 1
