from crawlkit.launch.waiting_hosts import waiting_hosts as waiting_hosts
