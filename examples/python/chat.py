"""Sizes a model, plans it, and has a chat of two turns: python chat.py MODEL"""

import sys

import plimsoll

name = sys.argv[1]
print(f"{plimsoll.inspect(name).parameter_count.value} parameters", file=sys.stderr)
if not plimsoll.plan(name, memory="1G", ctx=512).fits:
    sys.exit("it does not fit 1 GiB")

with plimsoll.Model(name, memory="1G", ctx=512) as model:
    print(f"at most {model.plan.peak_bytes >> 20} MiB", file=sys.stderr)
    messages: list[plimsoll.Message] = []
    for question in ["What is the capital of France?", "And of Italy?"]:
        messages.append({"role": "user", "content": question})
        stream = model.stream_chat(messages, max_tokens=16, temperature=0)
        for text in stream:
            print(text, end="", flush=True)
        print()
        messages.append(stream.reply().message)
