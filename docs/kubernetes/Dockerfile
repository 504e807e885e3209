# From the repository's root: docker build -f docs/kubernetes/Dockerfile -t IMAGE .

FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends libclang-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
# MPICH's own build. Debian 12 has 4.0.2, which now and then hangs in MPI_Finalize over TCP.
RUN python3 -m venv /opt/mpich && /opt/mpich/bin/pip install --no-cache-dir mpich==4.3.2
ENV MPICC=/opt/mpich/bin/mpicc RUSTFLAGS="-C link-arg=-Wl,-rpath,/opt/mpich/lib"
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package heter-cli --features mpi

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client openssh-server \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*

# The operator mounts one key pair per job, read-only, in /home/heter/.ssh. It is both the login key
# and the host key of the workers' sshd, which runs without privileges.
RUN useradd --create-home --uid 1000 --password '*' heter \
    && printf '%s\n' 'Port 2222' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' \
        'LogLevel ERROR' 'ServerAliveInterval 15' > /etc/ssh/ssh_config \
    && printf '%s\n' 'Port 2222' 'HostKey /home/heter/.ssh/id_rsa' 'PidFile none' 'StrictModes no' \
        'AuthenticationMethods publickey' > /etc/ssh/sshd_config
COPY --from=build /opt/mpich /opt/mpich
ENV PATH=$PATH:/opt/mpich/bin
COPY docs/kubernetes/launcher.sh docs/kubernetes/worker.sh /usr/local/bin/
COPY --from=build /src/target/release/heter-ps /usr/local/bin/
USER 1000
WORKDIR /home/heter
CMD ["worker.sh", "/usr/sbin/sshd", "-De"]
