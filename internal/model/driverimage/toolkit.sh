# Runs NVIDIA's build in OpenShift's Driver Toolkit, once the driver's container has been told to go and has copied it here.
gate=/run/gpuwright-gate
shared=/mnt/shared-nvidia-driver-toolkit
trap 'exit 0' TERM
until [ -e $shared/dir_prepared ] && [ -e $gate/running.lock ] && ! flock -s -n $gate/running.lock true; do
    sleep 1
done
echo "Building; the log is in the container named driver"
$shared/ocp_dtk_entrypoint dtk-build-driver >> $gate/log 2>&1 &
# The driver's container would wait for ever for a build that has failed.
wait $! || flock -s -n $gate/running.lock true || kill -KILL "$(cat $gate/pid)"
