# The commands that the docs of release 0.1.0 show, less those that need another engine, a real model or minutes.
# A length is added where a random model would never stop. Each must end with status 0.
plimsoll plan
plimsoll plan unsloth/Qwen3-8B-GGUF
plimsoll plan model.gguf --device 4090 --memory 64G --host-bandwidth 80 --emit
plimsoll run model.gguf --memory 6G -p "Why is the sky blue?" -n 4
plimsoll run model.gguf -f notes.txt --raw -n 200
echo "Summarise this" | plimsoll run model.gguf --json -n 4
plimsoll run model.gguf --system "Be brief." --think off --chat-template mine.jinja --chat -n 4 <notes.txt
plimsoll device
plimsoll device --device "RTX 4090"
plimsoll device --list
plimsoll pull Qwen/Qwen3-4B-GGUF:Q4_K_M && plimsoll list && plimsoll rm Qwen/Qwen3-4B-GGUF:Q4_K_M
plimsoll plan model.gguf --device 3090:2 --ctx 32k --emit
plimsoll plan config.json --device h100-sxm:8 --nodes 2 --head-address 10.0.0.1
plimsoll runs list && plimsoll runs export runs.csv && plimsoll runs import runs.csv
plimsoll inspect model.gguf
plimsoll inspect config.json --weights q4_k_m --ctx 32k
source <(plimsoll completions bash)
plimsoll plan model.gguf --memory 6G --json >plan.json && plimsoll run model.gguf --plan plan.json -p Hi -n 4
plimsoll profile model.gguf --prefill 256 -n 32 -d 4096
plimsoll profile model.gguf -p "Why is the sky blue?" -n 64 --html profile.html --trace trace.json
plimsoll run ./model --weights q4_k --weights-cache on -p Hi -n 4
plimsoll plan ./model --memory 6G
plimsoll run model.gguf -f notes.txt --draft lookup -n 4
plimsoll run unsloth/Qwen3-8B-GGUF --draft Qwen/Qwen3-4B-GGUF -p Hi -n 4
plimsoll plan model.gguf --draft small.gguf --memory 8G
plimsoll plan model.gguf --mode resident
plimsoll template model.gguf --variables chat.json --chat-template mine.jinja
plimsoll run model.gguf --raw -p "Once upon a time" -n 4
plimsoll plan model.gguf -d 8000
