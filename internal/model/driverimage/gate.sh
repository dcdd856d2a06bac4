# Holds NVIDIA's script back until the agent says go: the script starts by unloading whatever driver there is.
# Pods outlive gpuwright's upgrades, so the files in $gate have to keep their meaning in every release.
set -eu
gate=/run/gpuwright-gate
input=/etc/gpuwright

for dir in "$input"/*/; do
    if [ -d "$dir" ] && ! compgen -G "$dir*" > /dev/null; then
        echo "The ConfigMap that the policy's driver.$(basename "$dir") names is missing or empty in gpuwright's namespace"
        exit 1
    fi
done

trap 'exit 0' TERM
exec 8> "$gate/waiting.lock"
flock 8
echo "Waiting for gpuwright's agent"
until [ -e "$gate/go" ]; do
    sleep 0.5 8>&-
done
exec 9> "$gate/running.lock"
flock 9
echo $$ > "$gate/pid"
(umask 077 && : > "$gate/log")
mv "$gate/go" "$gate/taken"
exec 8>&-

prepare() {
    # The go-ahead holds the container runtime's proxy.
    if [ -z "${HTTP_PROXY:-}${HTTPS_PROXY:-}${http_proxy:-}${https_proxy:-}" ]; then
        while IFS= read -r setting; do
            export "${setting?}"
        done < "$gate/taken"
    fi
    : > "$gate/taken"
    # apt reads only these spellings.
    export http_proxy=${http_proxy:-${HTTP_PROXY:-}} https_proxy=${https_proxy:-${HTTPS_PROXY:-}} no_proxy=${no_proxy:-${NO_PROXY:-}}

    for module in nvidia nvidia-uvm nvidia-modeset; do
        parameters=GPUWRIGHT_PARAMETERS_${module//-/_}
        if [ -n "${!parameters:-}" ]; then
            echo "${!parameters}" > "/drivers/$module.conf"
        fi
    done

    if [ -d /etc/apt ]; then
        sources=/etc/apt/sources.list.d anchors=/usr/local/share/ca-certificates
    else
        sources=/etc/yum.repos.d anchors=/etc/pki/ca-trust/source/anchors
    fi
    if [ -d "$input/packageMirror" ]; then
        mkdir -p "$sources"
        rm -f "$sources"/* /etc/apt/sources.list
        cp "$input"/packageMirror/* "$sources"
    fi
    if [ -d "$input/caCertificates" ]; then
        mkdir -p "$anchors"
        for file in "$input"/caCertificates/*; do
            cp "$file" "$anchors/${file##*/}.crt"
        done
        # On Ubuntu, NVIDIA's script does this.
        [ -d /etc/apt ] || update-ca-trust
    fi
}

(prepare && exec "$@") 9>&- >> "$gate/log" 2>&1 &
script=$!
trap 'kill $script 2> /dev/null || true' TERM
# The Driver Toolkit's script traces its environment, with any proxy's password.
copy_log() {
    tail -n +1 -f --pid=$script "$gate/log" | while IFS= read -r line || [ -n "$line" ]; do
        [[ $line != *://*@* ]] || line="${line%%://*}://REDACTED@${line##*@}"
        printf '%s\n' "$line"
    done
}
(exec 9>&- && copy_log) &
copier=$!
# The agent judges the run. An error here would only look like a crash.
while kill -0 $copier 2> /dev/null; do
    wait $script $copier || true
done
