#!/bin/bash
# Tells the supervisor that a rank has started, and becomes that rank, with the variables that torch.distributed reads.
echo "rank $OMPI_COMM_WORLD_RANK $OMPI_COMM_WORLD_SIZE" >"${0%/*}/messages"
export RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=$OMPI_COMM_WORLD_SIZE
export LOCAL_RANK=$OMPI_COMM_WORLD_LOCAL_RANK LOCAL_WORLD_SIZE=$OMPI_COMM_WORLD_LOCAL_SIZE
exec "$@"
