# From the repository's root: docker build -f docs/kubernetes/Dockerfile -t IMAGE .

FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends libclang-dev libmpich-dev mpich \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package heter-cli --features mpi

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends mpich openssh-client openssh-server \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*

# The operator mounts one key pair per job, read-only, in /home/heter/.ssh. It is both the login key
# and the host key of the workers' sshd, which runs without privileges.
RUN useradd --create-home --uid 1000 --password '*' heter \
    && printf '%s\n' 'Port 2222' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' \
        'LogLevel ERROR' 'ServerAliveInterval 15' > /etc/ssh/ssh_config \
    && printf '%s\n' 'Port 2222' 'HostKey /home/heter/.ssh/id_rsa' 'PidFile none' 'StrictModes no' \
        'AuthenticationMethods publickey' > /etc/ssh/sshd_config
COPY --from=build /src/target/release/heter-ps /usr/local/bin/
USER 1000
WORKDIR /home/heter
CMD ["/usr/sbin/sshd", "-De"]
