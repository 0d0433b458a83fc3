# Upgrades the NVIDIA driver in waves, and goes on only while `gpuvitals gate` says go.
#
#     export GPUVITALS_COLLECTOR=https://collector GPUVITALS_TOKEN_FILE=operate.token
#     ansible-playbook -i inventory upgrade-driver.yml -e driver=580.65.06
#
# The three site-*.yml files beside this one hold what differs from site to site. A wave that fails
# stays out of service, and no later one is begun. In a second run, nodes that already have the
# version are only tested again.
- name: Upgrade the driver in waves
  hosts: "{{ nodes | default('gpu') }}"
  # In the inventory's order. Put three nodes of each GPU model first, from different racks.
  serial: "{{ waves | default([3, '10%', '30%']) }}"
  any_errors_fatal: true
  gather_facts: false
  become: true
  vars:
    state_dir: /var/lib/gpuvitals
    gate_wait: 1h
    version_file: /sys/module/nvidia/version
    # Its name in the fleet.
    node: "{{ node_name | default(inventory_hostname) }}"

  tasks:
    - name: Ask whether this version is already known to do harm
      ansible.builtin.command:
        argv: [gpuvitals, gate, "driver={{ driver }}"]
      register: known
      failed_when: known.rc not in [0, 3]
      run_once: true
      <<: &ask_from_here
        delegate_to: localhost
        become: false
        changed_when: false

    - name: Read the version of the loaded driver
      ansible.builtin.command:
        argv: [cat, "{{ version_file }}"]
      register: loaded
      changed_when: false
      failed_when: false

    - name: Take the wave out of service
      ansible.builtin.import_tasks: site-drain.yml

    - name: Upgrade the nodes that lack the version
      when: loaded.stdout != driver | string
      block:
        - name: Read the node's health
          ansible.builtin.command: &describe_node
            argv: [gpuvitals, nodes, --format, json, "{{ node }}"]
          <<: *ask_from_here
          register: found

        - name: Take a baseline on the old driver
          ansible.builtin.command:
            argv: [gpuvitals, retest, --runs, "3", --wait, --format, json, "{{ node }}"]
          <<: *ask_from_here
          register: baseline
          failed_when: baseline.rc == 2
          # A health check may be on the GPUs for a moment.
          until: baseline.rc != 2 and (baseline.stdout | from_json).nodes[0].state == 'done'
          # A node whose upgrade broke off, or broke it, has none to give.
          when: loaded.rc == 0 and (found.stdout | from_json).nodes[0].health != 'faulty'

        - name: Keep the agent off the driver
          ansible.builtin.shell: touch paused && flock --wait 60 gpus.lock true
          args:
            chdir: "{{ state_dir }}"
          changed_when: true

        - name: Install and load the new driver
          ansible.builtin.import_tasks: site-upgrade.yml
      always:
        # Also after a failure, so that the collector learns of it.
        - name: Let the agent back
          ansible.builtin.file:
            path: "{{ state_dir }}/paused"
            state: absent

    - name: Wait for each node to report the new driver
      ansible.builtin.command: *describe_node
      <<: *ask_from_here
      register: seen
      until: seen.rc == 0 and (seen.stdout | from_json).nodes[0].versions.driver | default('') == driver | string
      retries: 120

    - name: Test each node
      ansible.builtin.command:
        argv: [gpuvitals, retest, --runs, "3", --wait, --format, json, "{{ node }}"]
      <<: *ask_from_here
      register: tested
      # What the runs show is for the gate to judge.
      failed_when: tested.rc == 2
      until: tested.rc != 2 and (tested.stdout | from_json).nodes[0].state == 'done'

    - name: Ask the gate
      ansible.builtin.command:
        argv: [gpuvitals, gate, "driver={{ driver }}", --nodes, "{{ wave }}", --wait, "{{ gate_wait }}"]
      <<: *ask_from_here
      vars:
        wave: "{{ ansible_play_batch | map('extract', hostvars, ['seen', 'stdout']) | map('from_json') | map(attribute='nodes.0.name') | join(',') }}"
      run_once: true

    # The gate judges the version. A node can still be broken on its own.
    - name: See that each node is fit for jobs
      ansible.builtin.command: *describe_node
      <<: *ask_from_here
      register: judged
      failed_when: judged.rc != 0 or (judged.stdout | from_json).nodes[0].health not in ['healthy', 'degraded']

    - name: Put the wave back into service
      ansible.builtin.import_tasks: site-resume.yml
