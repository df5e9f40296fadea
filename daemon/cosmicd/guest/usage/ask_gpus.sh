# `ask_gpus FIELDS` prints a line of nvidia-smi's figures for each of the job's GPUs.
ask_gpus() (
    # GKE has the driver's files here.
    PATH=$PATH:/usr/local/nvidia/bin
    export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"
    # Unless Slurm constrains devices, nvidia-smi shows the cards of the node's other jobs too.
    # shard.sh's line is the last, and names this job's.
    cards=
    [ -z "$APPTAINER_CONTAINER" ] ||
        cards=$(sed -n "s/^export CUDA_VISIBLE_DEVICES='\(.*\)'\$/\1/p" /.cosmic/env | tail -n 1)
    case $cards in MIG-*) cards= ;; esac
    figures=$(nvidia-smi --query-gpu="$1" --format=csv,noheader,nounits ${cards:+"--id=$cards"}) &&
        echo "$figures"
) 2>/dev/null
