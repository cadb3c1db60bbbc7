"""talkwire in a Pipecat pipeline: python examples/pipecat_pipeline.py [URL]

pip install '.[pipecat]'
In an agent, the service goes between the LLM and transport.output().
"""

import asyncio
import sys
import wave

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.workers.runner import WorkerRunner

from talkwire.integrations.pipecat import TalkwireTTSService

TOKENS = ("Good", " morning", ".", " The", " room", " has", " changed", ".")  # as an LLM writes


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    worker = PipelineWorker(Pipeline([TalkwireTTSService(url=url)]), enable_rtvi=False)
    reply = [frames.LLMFullResponseStartFrame(), *map(frames.LLMTextFrame, TOKENS), frames.LLMFullResponseEndFrame()]
    await worker.queue_frames([*reply, frames.EndFrame()])
    with wave.open("reply.wav", "wb") as wav:
        wav.setparams((1, 2, 24_000, 0, "NONE", ""))
        worker.set_reached_downstream_filter((frames.TTSAudioRawFrame,))
        worker.add_event_handler("on_frame_reached_downstream", lambda _, frame: wav.writeframes(frame.audio))
        runner = WorkerRunner()
        await runner.add_workers(worker)
        await runner.run()


asyncio.run(main(*sys.argv[1:]))
