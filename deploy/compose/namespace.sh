#!/bin/sh
# Create the namespace and Jingwei's search attributes on the Temporal at TEMPORAL_ADDRESS.
# Running it again changes nothing.
set -eu
namespace=${TEMPORAL_NAMESPACE:-default}

# A server that has just started, or a namespace that is new, refuses for some seconds.
patiently() {
    for _ in $(seq 60); do
        if "$@"; then return; fi
        sleep 2
    done
    echo "Temporal still refuses after two minutes. Read its log." >&2
    exit 1
}

create_namespace() {
    temporal operator namespace describe --namespace "$namespace" >/dev/null 2>&1 ||
        temporal operator namespace create --namespace "$namespace" --retention 168h
}

patiently create_namespace
for name in JingweiAgent JingweiTask JingweiState JingweiStopReason JingweiWait JingweiTool; do
    patiently temporal operator search-attribute create --namespace "$namespace" --name $name --type Keyword
done
