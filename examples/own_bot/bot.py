"""A bot of your own, with no tools, and one more control message: python bot.py [KEY=VALUE...]"""

import sys

import rtvoice as rt


def processors(call: rt.Call) -> list[rt.Processor | None]:
    return [
        rt.build_input(call),
        rt.build_vad(call),
        rt.build_rtvi(call),
        rt.build_stt(call),
        rt.build_turns(call),
        rt.build_diar(call),  # None, unless the config turns it on
        rt.build_user_history(call),
        rt.build_llm(call),
        rt.build_chunks(call),
        rt.build_tts(call),
        rt.build_output(call),
        rt.build_assistant_history(call),
    ]


def handlers(agent: rt.Agent) -> dict[str, rt.Handler]:
    return {"reset": rt.reset_handler(agent), "count_messages": lambda payload: len(agent.history.messages)}


if __name__ == "__main__":
    rt.run(rt.load_config("default", sys.argv[1:]), rt.Bot(processors, handlers=handlers))
