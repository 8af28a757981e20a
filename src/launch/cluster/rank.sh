#!/bin/bash
# Tells the supervisor that a rank has started, and becomes that rank, with the variables that torch.distributed reads.
export RANK=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} WORLD_SIZE=${OMPI_COMM_WORLD_SIZE:-$PMI_SIZE}
export LOCAL_RANK=${OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID}
export LOCAL_WORLD_SIZE=${OMPI_COMM_WORLD_LOCAL_SIZE:-$MPI_LOCALNRANKS}
echo "rank $RANK $WORLD_SIZE" >"${0%/*}/messages"
exec "$@"
