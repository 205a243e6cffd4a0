{{- $values := (.Values.metrics).alerts | default dict -}}
{{- if include "nfs-provisioner.on" (list "metrics.alerts.enabled" $values.enabled) -}}
{{- $jobName := include "nfs-provisioner.text" $values.job | default (include "nfs-provisioner.serviceName" .) -}}
{{- $job := printf "{job=%q}" $jobName -}}
{{- $runbook := include "nfs-provisioner.text" $values.runbookUrl | default "docs/monitoring.md" -}}
{{- $minFree := include "nfs-provisioner.number" (list "metrics.alerts.minFreePercent" $values.minFreePercent) | default "10" -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "nfs-provisioner.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labelsWith" (list . $values.labels) | nindent 4 }}
spec:
  groups:
    # Each rule drops the pod's labels, so that a change of leader doesn't restart its clock.
    - name: nfs-provisioner
      rules:
        - alert: NfsProvisionerNoLeader
          expr: {{ printf "absent(nfs_provisioner_leader%s == 1)" $job | quote }}
          for: 5m
          labels:
            severity: critical
            # absent() keeps no label of a comparison.
            job: {{ quote $jobName }}
          annotations:
            summary: No replica leads, so no volume is made or reclaimed.
            runbook_url: {{ printf "%s#nfsprovisionernoleader" $runbook | quote }}
        - alert: NfsProvisionerExportDown
          expr: {{ printf "min by (job, export) (nfs_provisioner_export_healthy%s) == 0" $job | quote }}
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: {{ `A replica cannot use the NFS export {{ $labels.export }}.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerexportdown" $runbook | quote }}
        - alert: NfsProvisionerExportFilling
          expr: {{ printf "min by (job, export) (100 * nfs_provisioner_export_free_bytes%s / nfs_provisioner_export_size_bytes%s) < %s" $job $job $minFree | quote }}
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: {{ `Only {{ $value | printf "%.1f" }}% of the NFS export {{ $labels.export }} is free.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerexportfilling" $runbook | quote }}
        - alert: NfsProvisionerClaimsWaiting
          expr: {{ printf "max by (job, export) (nfs_provisioner_claims_waiting%s) > 0" $job | quote }}
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: {{ `Claims waiting for a volume on the export {{ $labels.export }}: {{ $value }}.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerclaimswaiting" $runbook | quote }}
        - alert: NfsProvisionerReclaimStuck
          expr: {{ printf "max by (job, export) (nfs_provisioner_reclaims_waiting%s) > 0" $job | quote }}
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: {{ `Released volumes waiting to be reclaimed on the export {{ $labels.export }}: {{ $value }}.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerreclaimstuck" $runbook | quote }}
        - alert: NfsProvisionerVolumeOverRequest
          expr: {{ printf "max by (job, export, namespace, persistentvolumeclaim) (nfs_provisioner_volume_used_bytes%s / nfs_provisioner_volume_requested_bytes%s) > 1" $job $job | quote }}
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: {{ `{{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} on the export {{ $labels.export }} uses {{ $value | humanizePercentage }} of its request.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionervolumeoverrequest" $runbook | quote }}
        - alert: NfsProvisionerDiskStopped
          expr: {{ printf "max by (job, export, namespace, persistentvolumeclaim, pod) (nfs_provisioner_volume_disk_stopped%s) == 1" $job | quote }}
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: {{ `The disk of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} on the export {{ $labels.export }} has stopped. Delete the pod {{ $labels.pod }}.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerdiskstopped" $runbook | quote }}
        - alert: NfsProvisionerSnapshotOverdue
          expr: {{ printf "max by (job, export, namespace, persistentvolumeclaim) (nfs_provisioner_volume_snapshot_age_seconds%s - nfs_provisioner_volume_snapshot_interval_seconds%s) > 3600" $job $job | quote }}
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: {{ `The snapshot of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} on the export {{ $labels.export }} is {{ $value | humanizeDuration }} overdue.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionersnapshotoverdue" $runbook | quote }}
        - alert: NfsProvisionerBackupOverdue
          expr: {{ printf "max by (job, export, namespace, persistentvolumeclaim) (nfs_provisioner_volume_backup_age_seconds%s - nfs_provisioner_volume_backup_interval_seconds%s) > 3600" $job $job | quote }}
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: {{ `The backup of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is {{ $value | humanizeDuration }} overdue.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerbackupoverdue" $runbook | quote }}
        - alert: NfsProvisionerBackupRepositoryFailing
          expr: {{ printf "min by (job) (nfs_provisioner_backup_repository_healthy%s) == 0" $job | quote }}
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: {{ `The backup repository cannot be read, or its upkeep fails.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerbackuprepositoryfailing" $runbook | quote }}
        - alert: NfsProvisionerBackupCheckFailed
          expr: {{ printf "max by (job) (nfs_provisioner_backup_check_failed%s) == 1" $job | quote }}
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: {{ `Data that was read back from the backup repository is damaged.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerbackupcheckfailed" $runbook | quote }}
        - alert: NfsProvisionerQuotaAgentDown
          expr: {{ printf "max by (job, export) (nfs_provisioner_quota_agent_ready%s) == 0" $job | quote }}
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: {{ `The quota agent of the export {{ $labels.export }} can set no limit, so new claims and resizes wait.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionerquotaagentdown" $runbook | quote }}
        - alert: NfsProvisionerSizeNotEnforced
          expr: {{ printf "max by (job, export, namespace, persistentvolumeclaim) (nfs_provisioner_volume_size_enforced%s) == 0" $job | quote }}
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: {{ `{{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} on the export {{ $labels.export }} lacks the limit that its class asks for.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionersizenotenforced" $runbook | quote }}
        - alert: NfsProvisionerVolumeNearlyFull
          expr: {{ printf "max by (job, export, namespace, persistentvolumeclaim) (nfs_provisioner_volume_used_bytes%[1]s / nfs_provisioner_volume_limit_bytes%[1]s >= 0.9 or nfs_provisioner_volume_used_inodes%[1]s / nfs_provisioner_volume_limit_inodes%[1]s >= 0.9)" $job | quote }}
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: {{ `{{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} on the export {{ $labels.export }} uses {{ $value | humanizePercentage }} of its limit.` | quote }}
            runbook_url: {{ printf "%s#nfsprovisionervolumenearlyfull" $runbook | quote }}
{{- end }}
