"""The 26 instructions that CosyVoice3 was trained on. It often reads any other aloud, so no other reaches it."""

import re

SYSTEM_PROMPT, END_OF_PROMPT = "You are a helpful assistant.", "<|endofprompt|>"
_DIALECTS = {
    "cantonese": "广东", "dongbei": "东北", "gansu": "甘肃", "guizhou": "贵州", "henan": "河南", "hubei": "湖北",
    "hunan": "湖南", "jiangxi": "江西", "minnan": "闽南", "ningxia": "宁夏", "shanxi": "山西", "shaanxi": "陕西",
    "shandong": "山东", "shanghai": "上海", "sichuan": "四川", "tianjin": "天津", "yunnan": "云南",
}  # fmt: skip
# Each style's name, and the model's own wording of it.
STYLES = {
    "loud": "Please say a sentence as loudly as possible.",
    "soft": "Please say a sentence in a very soft voice.",
    "slow": "请用尽可能慢地语速说一句话。",
    "fast": "请用尽可能快地语速说一句话。",
    "happy": "请非常开心地说一句话。",
    "sad": "请非常伤心地说一句话。",
    "angry": "请非常生气地说一句话。",
    "peppa": "我想体验一下小猪佩奇风格，可以吗？",
    "robot": "你可以尝试用机器人的方式解答吗？",
} | {name: f"请用{place}话表达。" for name, place in _DIALECTS.items()}
_SYNONYMS = {
    "loudly": "loud", "shout": "loud", "softly": "soft", "quiet": "soft", "quietly": "soft", "slowly": "slow",
    "quick": "fast", "quickly": "fast", "happily": "happy", "cheerful": "happy", "cheerfully": "happy",
    "sadly": "sad", "angrily": "angry", "robotic": "robot",
}  # fmt: skip
_FILLERS = frozenset(
    "please speak say talk sound be it this in with like a an the very voice tone dialect accent".split()
)


def trained_instruction(instructions: str) -> str | None:
    """Return the model's wording of the style asked for: "" if none is asked for, None if it has no such style.

    The request may use that wording, with or without upstream's prefix, or name the style, as in "Speak slowly."
    """
    asked = instructions.replace(END_OF_PROMPT, "").strip().removeprefix(SYSTEM_PROMPT).strip()
    if not asked or asked in STYLES.values():
        return asked
    name = " ".join(word for word in re.findall(r"\w+", asked.lower()) if word not in _FILLERS)
    return STYLES.get(_SYNONYMS.get(name, name))
